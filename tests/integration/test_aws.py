"""What an aws connection makes Spark send, and what Hadoop leaves in a bucket."""

import io
import subprocess
import uuid
from datetime import UTC, datetime, timedelta

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from werkzeug import Response
from werkzeug.serving import load_ssl_context, make_ssl_devcert

from airflow_provider_ariadne.core import Regular
from airflow_provider_ariadne.core.catalog import spark_provider
from airflow_provider_ariadne.core.errors import SparkUnavailableError
from tests.integration.servers.spark import spark_environment
from tests.support.aws import KEYS, aws_server, key_of
from tests.support_airflow import execute

ISSUED = """<AssumeRoleResponse><AssumeRoleResult><Credentials><AccessKeyId>{0}</AccessKeyId>
<SecretAccessKey>secret-{0}</SecretAccessKey><SessionToken>token-{0}</SessionToken><Expiration>{1}</Expiration>
</Credentials></AssumeRoleResult></AssumeRoleResponse>"""


@pytest.fixture
def hook_of(connect):
    from airflow_provider_ariadne.hooks.ariadne import AriadneHook

    def hook(bucket, store, spark, conf=None):
        connect("store", **store)
        connect("spark", **spark)
        extra = {"storage_path": f"{bucket}/indexes", "storage_conn_id": "store", "spark_conn_id": "spark"}
        connect("ariadne_default", "ariadne", extra=extra)
        return AriadneHook(conf=conf)

    return hook


def from_hadoop(requests):
    return [each for each in requests if "Hadoop" in each.user_agent.string]


def test_a_partitioned_append_under_committer_algorithm_2(s3, spark_server, hook_of):
    conf = {"mapreduce.fileoutputcommitter.algorithm.version": 2}
    with hook_of(bucket := s3.new_bucket(), s3.connection, spark_server.connection, conf) as hook:
        catalog, rows = hook.get_catalog(), {"id": [1, 2, 3], "p": ["a", "a", "b"], "q": ["x", "y", "x"]}
        pq.write_table(pa.table({"id": [0]}), first := io.BytesIO())
        catalog.storage.put(f"{bucket}/lake/p=z/q=z/0.parquet", first.getvalue())
        index = catalog.create("t", sources=[f"{bucket}/lake"], columns=[Regular("id")])
        frame = catalog.spark.createDataFrame(pa.table(rows))
        assert index.append(frame).files_added == 3
        assert index.lookup({"id": [1, 2, 3]}).sort_by("id").to_pydict() == rows


def test_spark_honours_the_connections_settings(aws, spark_server, hook_of):
    s3 = {"requester_pays": True, "extra_args": {"ServerSideEncryption": "aws:kms", "SSEKMSKeyId": "lake-key"}}
    config = {"proxies": {"http": aws.endpoint}, "s3": {"addressing_style": "virtual"}}
    extra = {"region_name": "us-west-2", "endpoint_url": "http://s3.localhost:9"}
    store = {"conn_type": "aws", **KEYS, "extra": extra | {"service_config": {"s3": s3}, "config_kwargs": config}}
    aws.keep_in("eu-north-1")
    with hook_of(bucket := aws.new_bucket(), store, spark_server.connection) as hook:
        spark = spark_provider(hook.get_catalog()).session([bucket])
        spark.range(1, numPartitions=1).write.parquet(url := f"s3a{bucket[2:]}/out")
        assert spark.read.parquet(url).count() == 1
    sent = from_hadoop(aws.signed)
    assert {(each.host, each.headers["x-amz-request-payer"]) for each in sent} == {
        (f"{bucket[5:]}.s3.localhost:9", "requester")
    }
    files = [each for each in sent if each.method == "PUT" and each.path.endswith(".parquet")]
    assert {each.headers["x-amz-server-side-encryption-aws-kms-key-id"] for each in files} == {"lake-key"}


def test_a_certificate_that_java_doesnt_trust_is_named(spark_server, hook_of, tmp_path):
    with aws_server(make_ssl_devcert(str(tmp_path / "store"), host="localhost")) as private:
        extra = {"region_name": "us-east-1", "endpoint_url": private.endpoint, "verify": False}
        store, once = (
            {"conn_type": "aws", **KEYS, "extra": extra},
            {"fs.s3a.retry.limit": 0, "fs.s3a.attempts.maximum": 0},
        )
        with (
            hook_of(bucket := private.new_bucket(), store, spark_server.connection, once) as hook,
            pytest.raises(SparkUnavailableError, match="verify.*trust store"),
        ):
            spark_provider(hook.get_catalog()).session([bucket])


@pytest.mark.parametrize("identity", ["role", "profile"])
def test_a_submitted_job_outlasts_its_credentials(aws, hook_of, identity, tmp_path, monkeypatch):
    """All credentials are issued as about to end, so whoever can renew them does."""
    from airflow_provider_ariadne.operators.query import AriadneSqlOperator

    def assume_role(request):
        if "/sts/" in request.headers.get("Authorization", ""):
            request.environ["wsgi.input"].read(request.content_length)
            end = f"{datetime.now(UTC) + timedelta(seconds=5):%Y-%m-%dT%H:%M:%SZ}"
            return Response(ISSUED.format(uuid.uuid4().hex, end), mimetype="text/xml")

    aws.answer, role = assume_role, "arn:aws:iam::123456789012:role/lake"
    # Hadoop reaches STS only by HTTPS on its usual port, so here it goes through the stand-in as a proxy.
    certificate, key = make_ssl_devcert(str(tmp_path / "sts"), host="sts.localhost")
    aws.tunnel, trust = load_ssl_context(certificate, key), tmp_path / "trust"
    keytool = ["keytool", "-importcert", "-noprompt", "-file", certificate, "-keystore", trust, "-storepass", "public"]
    subprocess.run(keytool, check=True, capture_output=True)
    variables = {
        "AWS_ENDPOINT_URL_STS": "https://sts.localhost" if identity == "role" else aws.endpoint,
        "AWS_CA_BUNDLE": certificate,
        "JAVA_TOOL_OPTIONS": f"-Djavax.net.ssl.trustStore={trust} -Djavax.net.ssl.trustStorePassword=public",
    }
    for name, value in (spark_environment(tmp_path) | variables).items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr("airflow_provider_ariadne.hooks.aws._CREDENTIAL_TTL", timedelta(0))
    profiles = ["[profile keys]", "aws_access_key_id=key-id", "aws_secret_access_key=planted-secret"]
    (tmp_path / "aws-config").write_text(
        "\n".join([*profiles, "[profile lake]", f"role_arn={role}", "source_profile=keys"])
    )
    proxies = {"proxies": dict.fromkeys(["http", "https"], aws.endpoint.replace("//", "//me:proxy-secret@"))}
    extra = {"region_name": "us-east-1", "endpoint_url": aws.endpoint, "config_kwargs": proxies}
    store = (
        {**KEYS, "extra": extra | {"role_arn": role}}
        if identity == "role"
        else {"extra": extra | {"profile_name": "lake"}}
    )
    bucket, master = aws.new_bucket(), {"conn_type": "spark", "host": "local[1]"}
    hook_of(bucket, {"conn_type": "aws", **store}, master)
    execute(AriadneSqlOperator, sql="SELECT 1 AS one", output_path=f"{bucket}/out")
    hadoop = from_hadoop(aws.signed)
    earlier = {key_of(each) for each in aws.signed[: aws.signed.index(hadoop[-1]) + 1]}
    assert key_of(aws.signed[-1]) not in earlier
    assert "key-id" not in earlier
    assert (len({key_of(each) for each in hadoop}) > 1) == (identity == "role")
