"""Translates `storage_options` into Hadoop settings. They go on the running session, never on a command line."""

import json
import logging
import re
import uuid
from typing import TYPE_CHECKING, Any
from urllib.parse import unquote, urlsplit

from airflow_provider_ariadne.core.engines.spark.compat import is_connect
from airflow_provider_ariadne.core.errors import SparkUnavailableError
from airflow_provider_ariadne.core.storage.options import (
    Options,
    azure_bucket,
    is_true,
    settings,
    with_bucket_region,
    with_static_credentials,
)
from airflow_provider_ariadne.core.storage.role import Role
from airflow_provider_ariadne.core.storage.urls import is_hdfs

if TYPE_CHECKING:
    from pyspark.sql import SparkSession

log = logging.getLogger(__name__)

_S3_IDENTITY = (".aws.credentials.provider", ".access.key", ".secret.key", ".session.token")
_CONNECTORS = {
    "s3a": "org.apache.hadoop:hadoop-aws:{hadoop}",
    "abfss": "org.apache.hadoop:hadoop-azure:{hadoop}",
    "gs": "com.google.cloud.bigdataoss:gcs-connector (the shaded jar)",
}
# Spark hides other secrets from its UI and event log by itself.
_REDACTED = r"|(?i)account\.key|private\.key"


def configure(spark: "SparkSession", storage_options: Options, bucket_url: str) -> None:
    """Set a bucket's credentials on the session, and raise if Spark lacks the connector for it."""
    if is_hdfs(bucket_url):
        return
    hadoop = hadoop_settings(with_bucket_region(storage_options, bucket_url), bucket_url)
    root = _spark_bucket(bucket_url, storage_options)
    if is_connect(spark) and any("session.token" in name for name in hadoop):
        _require_own_identity(spark, bucket_url)
        hadoop = {name: value for name, value in hadoop.items() if not name.endswith(_S3_IDENTITY)}
    redacted = spark.conf.get("spark.sql.redaction.options.regex") or ""
    if hadoop and not redacted.endswith(_REDACTED):
        spark.conf.set("spark.sql.redaction.options.regex", redacted + _REDACTED)
    for name, value in hadoop.items():
        spark.conf.set(name, value)
    _require_connector(spark, root)


def hadoop_settings(storage_options: Options, bucket_url: str) -> dict[str, str]:
    scheme, _, bucket = bucket_url.partition("://")
    role = _hadoop_role(storage_options.get("credential_provider"))
    options = settings(storage_options if role else with_static_credentials(storage_options), bucket_url)
    if scheme == "s3":
        own = _s3(options) | _s3_proxy(options) | (role or _s3_identity(options))
        hadoop = {f"fs.s3a.bucket.{bucket}.{name}": value for name, value in own.items()}
    elif scheme == "gs":
        hadoop = {f"fs.gs.{name}": value for name, value in _google(options).items()}
    else:
        host = azure_bucket(bucket_url, storage_options).partition("@")[2]
        hadoop = {f"fs.azure.{name}.{host}": value for name, value in _azure(options).items()}
        if (endpoint := urlsplit(options.get("endpoint", ""))).port:  # An emulator or a proxy.
            hadoop[f"fs.azure.abfs.endpoint.{host}"] = endpoint.netloc
    return {name: str(value) for name, value in hadoop.items() if value}


def _spark_bucket(bucket_url: str, storage_options: Options) -> str:
    scheme, _, bucket = bucket_url.partition("://")
    return {"s3": f"s3a://{bucket}", "gs": bucket_url}.get(scheme) or azure_bucket(bucket_url, storage_options)


def _s3(options: Options) -> dict[str, Any]:
    algorithms = {"aws:kms": "SSE-KMS", "aws:kms:dsse": "DSSE-KMS", "AES256": "AES256"}
    is_virtual, payer = is_true(options.get("virtual_hosted_style_request")), options.get("request_payer")
    return {
        "endpoint": options.get("endpoint"),
        "endpoint.region": options["region"],
        "path.style.access": options.get("endpoint") and str(not is_virtual).lower(),
        "encryption.algorithm": algorithms.get(options.get("server_side_encryption", "")),
        "encryption.key": options.get("sse_kms_key_id"),
        "requester.pays.enabled": (is_true(payer) or str(payer).lower() == "requester") and "true",
    }


def _s3_proxy(options: Options) -> dict[str, Any]:
    proxy = urlsplit(options.get("client_options", {}).get("proxy_url", ""))
    return {
        "proxy.host": proxy.hostname,
        "proxy.port": proxy.port or {"http": 80, "https": 443}.get(proxy.scheme),
        "proxy.ssl.enabled": proxy.scheme == "https" and "true",
        "proxy.username": unquote(proxy.username or ""),
        "proxy.password": unquote(proxy.password or ""),
    }


def _s3_identity(options: Options) -> dict[str, Any]:
    if is_true(options.get("skip_signature")):
        return {"aws.credentials.provider": "org.apache.hadoop.fs.s3a.AnonymousAWSCredentialsProvider"}
    if not options.get("access_key_id"):
        return {}
    kind = "Temporary" if options.get("session_token") else "Simple"
    return {
        "aws.credentials.provider": f"org.apache.hadoop.fs.s3a.{kind}AWSCredentialsProvider",
        "access.key": options["access_key_id"],
        "secret.key": options.get("secret_access_key"),
        "session.token": options.get("session_token"),
    }


def _hadoop_role(role: object) -> dict[str, Any]:
    """Return settings with which Hadoop assumes and renews a role itself. It needs a plain HTTPS host for STS."""
    if not isinstance(role, Role) or not (sts := re.fullmatch(r"https://([^:/]+)/?", role.sts_endpoint)):
        return {}
    return {
        "aws.credentials.provider": "org.apache.hadoop.fs.s3a.auth.AssumedRoleCredentialProvider",
        "access.key": role.access_key_id,
        "secret.key": role.secret_access_key,
        "assumed.role.credentials.provider": "org.apache.hadoop.fs.s3a.SimpleAWSCredentialsProvider",
        "assumed.role.arn": role.arn,
        "assumed.role.session.name": role.session_name,
        "assumed.role.session.duration": f"{role.seconds}s",
        "assumed.role.external.id": role.external_id,
        "assumed.role.policy": role.policy,
        "assumed.role.sts.endpoint": sts[1],
        "assumed.role.sts.endpoint.region": role.region,
    }


def _azure(options: Options) -> dict[str, Any]:
    if key := options.get("account_key"):
        return {"account.auth.type": "SharedKey", "account.key": key}
    if signature := options.get("sas_key"):
        return {"account.auth.type": "SAS", "sas.fixed.token": signature.removeprefix("?")}
    if secret := options.get("client_secret"):
        authority = options["authority_host"].rstrip("/")
        return {
            "account.auth.type": "OAuth",
            "account.oauth.provider.type": "org.apache.hadoop.fs.azurebfs.oauth2.ClientCredsTokenProvider",
            "account.oauth2.client.id": options.get("client_id"),
            "account.oauth2.client.secret": secret,
            "account.oauth2.client.endpoint": f"{authority}/{options.get('tenant_id')}/oauth2/token",
        }
    return {}


def _google(options: Options) -> dict[str, Any]:
    if text := options.get("service_account_key"):
        key = json.loads(text)
        return {
            "auth.service.account.email": key["client_email"],
            "auth.service.account.private.key.id": key["private_key_id"],
            "auth.service.account.private.key": key["private_key"],
        }
    if path := options.get("service_account"):
        return {"auth.type": "SERVICE_ACCOUNT_JSON_KEYFILE", "auth.service.account.json.keyfile": path}
    return {}


def _require_own_identity(spark: "SparkSession", bucket_url: str) -> None:
    """Raise unless a Spark Connect server has S3 credentials of its own, to use in place of temporary ones.

    Hadoop caches a bucket's first client for the JVM's life, so the server would fail permanently once they expired.
    Disabling that cache leaks about 16 threads for each file read.
    """
    scopes = ("fs.s3a", f"fs.s3a.bucket.{bucket_url.partition('://')[2]}")
    names = [f"{prefix}{scope}{name}" for prefix in ("", "spark.hadoop.") for scope in scopes for name in _S3_IDENTITY]
    # On Connect, `conf.get` reports secret settings as unset.
    if {row.key for row in spark.sql("SET").collect()}.isdisjoint(names):
        raise SparkUnavailableError(
            f"The credentials for {bucket_url} are temporary, and a Spark Connect server can't renew them. "
            "Use lasting keys or spark-submit, or have the server sign in by itself: "
            "set spark.hadoop.fs.s3a.aws.credentials.provider there, or in conf."
        )
    log.info("The credentials for %s are temporary, so the Spark Connect server uses its own.", bucket_url)


def _require_connector(spark: "SparkSession", root: str) -> None:
    try:
        # For a single path that is missing, Spark would log a long stack trace.
        spark.read.format("binaryFile").load([f"{root}/{uuid.uuid4().hex}" for _ in range(2)]).isEmpty()
    except Exception as error:  # The paths never exist. Any other refusal shows again on the real read.
        if re.search("PKIX path|No subject alternative|doesn't match any of the subject", str(error)):
            raise SparkUnavailableError(
                f"Java doesn't trust the certificate of {root}. A connection's verify can't reach it: add the "
                "certificate's authority to Java's trust store, on the driver and the executors."
            ) from None
        if missing := re.search(r"(ClassNotFoundException|NoClassDefFoundError|No FileSystem for).*", str(error)):
            hadoop = spark.sql("SELECT reflect('org.apache.hadoop.util.VersionInfo', 'getVersion')").collect()[0][0]
            package = _CONNECTORS[root.partition(":")[0]].format(hadoop=hadoop)
            raise SparkUnavailableError(
                f"Spark has no connector for {root} ({missing[0]}). Add {package} to spark.jars.packages, "
                "or put it and its dependencies on the class path of the driver and the executors."
            ) from None
