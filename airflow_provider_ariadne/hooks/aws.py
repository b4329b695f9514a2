"""Converts an `aws` connection to obstore's options. A setting that Arrow or Spark can't apply is refused."""

import os
import re
from datetime import timedelta
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from airflow.providers.common.compat.sdk import conf
from airflow.sdk import Connection

from airflow_provider_ariadne.core.errors import InvalidArgumentError, StorageError
from airflow_provider_ariadne.core.storage.role import Role

Options = dict[str, Any]

# botocore renews temporary credentials 15 minutes before they expire, and only when it is asked for them.
_CREDENTIAL_TTL = timedelta(minutes=10)
# obstore and Hadoop discover and renew these credentials by themselves.
_MACHINE_IDENTITIES = {"env", "iam-role", "container-role"}
_ROLE_ARGUMENTS = {
    "RoleSessionName": "session_name",
    "ExternalId": "external_id",
    "Policy": "policy",
    "DurationSeconds": "seconds",
}
_EXTRA_ARGS = {
    "ServerSideEncryption": "server_side_encryption",
    "SSEKMSKeyId": "sse_kms_key_id",
    "RequestPayer": "request_payer",
}
_REFUSED_CONFIG = ("client_cert", "proxies_config", "use_fips_endpoint", "use_dualstack_endpoint")
_REFUSED_S3_CONFIG = ("use_accelerate_endpoint", "use_dualstack_endpoint")


def aws_options(connection: Connection, extra: Options) -> Options:
    service, config = extra.get("service_config", {}).get("s3", {}), extra.get("config_kwargs", {})
    _refuse_unsupported(connection, service, config)
    keys = extra.get("session_kwargs", {}) | extra
    options = {
        "region": extra.get("region_name") or config.get("region_name"),
        "endpoint": service.get("endpoint_url") or extra.get("endpoint_url"),
        "virtual_hosted_style_request": config.get("s3", {}).get("addressing_style") == "virtual",
        "request_payer": bool(service.get("requester_pays")),
        **{_EXTRA_ARGS[name]: value for name, value in service.get("extra_args", {}).items()},
    }
    identity = {
        "access_key_id": connection.login or keys.get("aws_access_key_id"),
        "secret_access_key": connection.password or keys.get("aws_secret_access_key"),
        "session_token": keys.get("aws_session_token"),
    }
    if config.get("signature_version") == "unsigned":
        options["skip_signature"] = True
    elif role := _role(connection, extra, identity, options["region"]):
        options["credential_provider"] = role
    elif _needs_boto3(extra, has_keys=bool(identity["access_key_id"])):
        options = _from_boto3(connection) | {name: value for name, value in options.items() if value}
    else:
        options |= identity
    return options | {"client_options": _client_options(connection, extra, options.get("endpoint") or "https://")}


def _refuse_unsupported(connection: Connection, service: Options, config: Options) -> None:
    refused = [f"config_kwargs.{name}" for name in _REFUSED_CONFIG if config.get(name)]
    refused += [f"config_kwargs.s3.{name}" for name in _REFUSED_S3_CONFIG if config.get("s3", {}).get(name)]
    refused += [f"service_config.s3.extra_args.{name}" for name in service.get("extra_args", {}).keys() - _EXTRA_ARGS]
    refused += ["service_config.s3.signer"] if service.get("signer") else []
    if config.get("signature_version") not in (None, "s3v4", "v4", "unsigned"):
        refused.append("config_kwargs.signature_version")
    if refused:
        raise InvalidArgumentError(
            f"The connection {connection.conn_id!r} sets {', '.join(refused)}, which Ariadne can't honour. "
            "Give it a connection without that. For a FIPS or dual-stack endpoint, set endpoint_url."
        )


def _proxy(extra: Options, endpoint: str) -> str | None:
    proxy = extra.get("service_config", {}).get("s3", {}).get("proxy-uri")
    proxy = proxy or extra.get("config_kwargs", {}).get("proxies", {}).get(endpoint.partition(":")[0])
    return f"http://{proxy}" if proxy and "://" not in proxy else proxy


def _client_options(connection: Connection, extra: Options, endpoint: str) -> Options:
    config, verify = extra.get("config_kwargs", {}), extra.get("verify", os.environ.get("AWS_CA_BUNDLE"))
    options = {"proxy_url": _proxy(extra, endpoint), "allow_invalid_certificates": verify is False}
    for name in config.keys() & {"connect_timeout", "read_timeout"}:
        options[name] = config[name] and f"{round(1000 * config[name])}ms"
    if verify and isinstance(verify, str) and endpoint.startswith("https:"):
        try:
            options["root_certificate"] = Path(verify).read_text()
        except OSError as error:
            raise InvalidArgumentError(
                f"The connection {connection.conn_id!r} trusts the certificates in {verify} (by verify or "
                f"AWS_CA_BUNDLE), which can't be read: {error.strerror}."
            ) from None
    return {name: value for name, value in options.items() if value}


def _has_session_factory() -> bool:
    return bool(conf.get("aws", "session_factory", fallback=None))


def _role(connection: Connection, extra: Options, identity: Options, region: str | None) -> Role | None:
    """Return the role to assume, if the connection has long-term keys and only arguments that `Role` supports."""
    arguments = extra.get("assume_role_kwargs", {})
    is_plain = extra.get("assume_role_method", "assume_role") == "assume_role" and not _has_session_factory()
    has_long_term_keys = identity["access_key_id"] and identity["secret_access_key"] and not identity["session_token"]
    if not ("role_arn" in extra and is_plain and has_long_term_keys and arguments.keys() <= _ROLE_ARGUMENTS.keys()):
        return None
    region = region or os.environ.get("AWS_DEFAULT_REGION") or os.environ.get("AWS_REGION") or "us-east-1"
    endpoint = (
        extra.get("service_config", {}).get("sts", {}).get("endpoint_url")
        or os.environ.get("AWS_ENDPOINT_URL_STS")
        or os.environ.get("AWS_ENDPOINT_URL")
        or f"https://sts.{region}.amazonaws.com{'.cn' if region.startswith('cn-') else ''}"
    )
    fields = {"session_name": re.sub(r"[^\w+=,.@-]", "", f"Airflow_{connection.conn_id}", flags=re.ASCII)[:64]}
    fields |= {_ROLE_ARGUMENTS[name]: value for name, value in arguments.items()}
    return Role(
        extra["role_arn"],
        access_key_id=identity["access_key_id"],
        secret_access_key=identity["secret_access_key"],
        region=region,
        sts_endpoint=endpoint,
        proxy_url=_proxy(extra, endpoint),
        **fields,  # type: ignore[arg-type]
    )


def _needs_boto3(extra: Options, has_keys: bool) -> bool:
    """Return whether the identity comes from something only boto3 resolves: a role, a profile or `~/.aws`."""
    if extra.keys() & {"role_arn", "profile_name"} or _has_session_factory():
        return True
    if has_keys:
        return False
    if os.environ.get("AWS_PROFILE") or os.environ.get("AWS_DEFAULT_PROFILE"):
        return True
    files = {"AWS_CONFIG_FILE": "~/.aws/config", "AWS_SHARED_CREDENTIALS_FILE": "~/.aws/credentials"}
    has_file = any(os.path.isfile(os.path.expanduser(os.environ.get(name, default))) for name, default in files.items())
    return has_file and find_spec("airflow.providers.amazon") is not None


def _from_boto3(connection: Connection) -> Options:
    """Resolve profiles, SSO, credential processes and roles as the amazon provider does, and return the options."""
    from airflow.providers.amazon.aws.hooks.base_aws import SessionFactory
    from botocore import UNSIGNED
    from botocore.config import Config
    from botocore.credentials import RefreshableCredentials
    from botocore.exceptions import BotoCoreError, ClientError, NoCredentialsError
    from obstore.auth.boto3 import Boto3CredentialProvider

    try:
        session = SessionFactory(connection).create_session()  # type: ignore[arg-type]
        resolved = session.client("s3", config=Config(signature_version=UNSIGNED)).meta
        if (credentials := session.get_credentials()) is None:
            raise NoCredentialsError
        keys = credentials.get_frozen_credentials()
    except (BotoCoreError, ClientError) as error:
        raise StorageError(f"The connection {connection.conn_id!r} can't sign in to AWS: {error}") from None
    is_default_endpoint = re.fullmatch(r"https://s3(\.[\w-]+)?\.amazonaws\.com(\.cn)?", resolved.endpoint_url)
    options = {
        "region": session.region_name,
        "endpoint": None if is_default_endpoint else resolved.endpoint_url,
        "virtual_hosted_style_request": (resolved.config.s3 or {}).get("addressing_style") == "virtual",
    }
    if credentials.method in _MACHINE_IDENTITIES:
        return options
    if isinstance(credentials, RefreshableCredentials):
        return options | {"credential_provider": Boto3CredentialProvider(session, ttl=_CREDENTIAL_TTL)}
    return options | {
        "access_key_id": keys.access_key,
        "secret_access_key": keys.secret_key,
        "session_token": keys.token,
    }
