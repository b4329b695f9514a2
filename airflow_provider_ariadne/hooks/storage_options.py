"""Turns the connections of Airflow's cloud providers into the options of obstore's stores."""

import json
import logging
from collections.abc import Callable
from urllib.parse import urlsplit

from airflow.sdk import Connection
from airflow.sdk.log import mask_secret

from airflow_provider_ariadne.core.errors import InvalidArgumentError
from airflow_provider_ariadne.core.storage.options import SECRET_OPTIONS, with_static_credentials
from airflow_provider_ariadne.hooks.aws import Options, aws_options

log = logging.getLogger(__name__)

_GOOGLE_HOOK_EXTRAS = {"key_secret_name", "credential_config_file", "impersonation_chain", "idp_issuer_url"}


def storage_options(connection: Connection) -> Options:
    """Return obstore's options for a connection. Whatever it leaves out comes from the environment."""
    if connection.conn_type not in _CONVERTERS:
        raise InvalidArgumentError(
            f"The storage connection {connection.conn_id!r} has the type {connection.conn_type!r}. "
            f"Use one of: {', '.join(map(str, _CONVERTERS))}."
        )
    extra = {name.split("__")[-1]: value for name, value in connection.extra_dejson.items() if value not in ("", None)}
    try:
        options = {name: value for name, value in _CONVERTERS[connection.conn_type](connection, extra).items() if value}
    except ModuleNotFoundError as error:
        provider = "amazon" if connection.conn_type == "aws" else "google"
        raise InvalidArgumentError(
            f"The connection {connection.conn_id!r} needs apache-airflow-providers-{provider} ({error}). Install it."
        ) from None
    # Airflow masks by the key's name alone, and misses such names as account_key.
    secrets = [value for name, value in with_static_credentials(options).items() if name in SECRET_OPTIONS]
    secrets += [getattr(options.get("credential_provider"), "secret_access_key", None)]
    secrets += [urlsplit(options.get("client_options", {}).get("proxy_url", "")).password]
    mask_secret([secret for secret in secrets if secret])
    return options


def _google(connection: Connection, extra: Options) -> Options:
    if _GOOGLE_HOOK_EXTRAS & extra.keys():
        from airflow.providers.google.common.hooks.base_google import GoogleBaseHook
        from obstore.auth.google import GoogleCredentialProvider

        class BoundGoogleHook(GoogleBaseHook):
            """Uses the given connection, because the web page can't look up a team's connection by id alone."""

            @classmethod
            def get_connection(cls, conn_id: str) -> Connection:
                return connection

        log.info("Hadoop can't sign in as the connection %s does, so Spark uses its own identity.", connection.conn_id)
        credentials = BoundGoogleHook(connection.conn_id).get_credentials()
        return {"credential_provider": GoogleCredentialProvider(credentials)}
    if key := extra.get("keyfile_dict"):
        fields = json.loads(key) if isinstance(key, str) else key
        mask_secret(fields.get("private_key"))
        return {"service_account_key": json.dumps(fields)}
    return {"service_account": extra.get("key_path"), "skip_signature": extra.get("is_anonymous")}


def _azure(connection: Connection, extra: Options) -> Options:
    """Convert a wasb or adls connection, with the same order of precedence as the Azure provider's hooks."""
    if text := extra.get("connection_string"):
        fields = {name.strip().lower(): value for name, _, value in (part.partition("=") for part in text.split(";"))}
        account, suffix = fields.get("accountname"), fields.get("endpointsuffix", "core.windows.net")
        endpoint = fields.get("blobendpoint") or fields.get("dfsendpoint") or f"{account}.blob.{suffix}"
        return _azure_account(endpoint, account) | {
            "account_key": fields.get("accountkey"),
            "sas_key": fields.get("sharedaccesssignature"),
        }
    host = extra.get("account_url") or connection.host
    if tenant := extra.get("tenant_id"):
        authority = extra.get("client_secret_auth_config", {}).get("authority")
        return _azure_account(host, None) | {
            "tenant_id": tenant,
            "client_id": connection.login,
            "client_secret": connection.password,
            "authority_host": authority and f"https://{authority.removeprefix('https://')}",
        }
    # In an adls connection the login is only ever an application's id.
    account = _azure_account(host, connection.login if connection.conn_type == "wasb" else None)
    if (signature := extra.get("sas_token")) and "shared_access_key" not in extra:
        url, _, query = signature.rpartition("?")
        return (_azure_account(url, None) if url else account) | {"sas_key": query}
    key = extra.get("shared_access_key") or connection.password or extra.get("account_key")
    identity = {
        "client_id": extra.get("managed_identity_client_id"),
        "tenant_id": extra.get("workload_identity_tenant_id"),
    }
    return account | ({"account_key": key} if key else identity)


def _azure_account(host: str | None, account: str | None) -> Options:
    if not host or ("." not in host and "://" not in host):
        return {"account_name": account or host}
    url = urlsplit(host if "://" in host else f"https://{host}")
    if url.netloc.endswith(".core.windows.net"):
        return {"account_name": url.netloc.partition(".")[0]}
    # An emulator has the account in its path.
    named = url.path.strip("/").partition("/")[0] or url.netloc.partition(".")[0]
    return {"account_name": account or named, "endpoint": url.geturl().rstrip("/")}


_CONVERTERS: dict[str | None, Callable[[Connection, Options], Options]] = {
    "aws": aws_options,
    "google_cloud_platform": _google,
    "wasb": _azure,
    "adls": _azure,
}
