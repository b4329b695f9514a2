"""Resolves a bucket's settings from `storage_options` and the environment, for both obstore and Spark.

Environment variables are only a fallback. If the options give any credential or any endpoint setting, the environment's
other credentials or endpoint settings are ignored.
"""

import os
import re
import ssl
import urllib.request
from collections.abc import Mapping
from functools import lru_cache
from http.client import HTTPException
from typing import Any
from urllib.parse import urlsplit

from airflow_provider_ariadne.core.errors import InvalidArgumentError

Options = Mapping[str, Any]

# Option names, as `_normalised` returns them.
SECRET_OPTIONS = {
    *("access_key_id", "secret_access_key", "session_token"),
    *("account_key", "sas_key", "client_secret", "token"),
    *("service_account_key", "bearer_token"),
}
_IDENTITY = SECRET_OPTIONS | {"credential_provider", "service_account", "client_id", "skip_signature"}
_ADDRESS = {"endpoint", "account_name", "virtual_hosted_style_request", "use_emulator", "use_fabric_endpoint"}
_INHERITED = SECRET_OPTIONS | _ADDRESS | {"region", "client_id", "tenant_id", "authority_host", "skip_signature"}
_PREFIXES = {"s3": "aws_", "az": "azure_(storage_)?", "abfss": "azure_(storage_)?", "gs": "google_"}
_ALIASES = {
    "endpoint_url": "endpoint",
    "access_key": "account_key",
    "master_key": "account_key",
    "sas_token": "sas_key",
    "authority_id": "tenant_id",
    "service_account_path": "service_account",
}
_AZURE_CREDENTIALS = {
    "token": "bearer_token",
    "bearer_token": "bearer_token",
    "account_key": "access_key",
    "client_secret": "client_secret",
    "sas_key": "sas_token",
}
# Each Azure cloud's storage domain, and its authority host.
_AZURE_CLOUDS = {
    "core.windows.net": "https://login.microsoftonline.com",
    "fabric.microsoft.com": "https://login.microsoftonline.com",
    "core.usgovcloudapi.net": "https://login.microsoftonline.us",
    "core.chinacloudapi.cn": "https://login.chinacloudapi.cn",
}
_REGION_TIMEOUT_SECONDS = 5


def settings(options: Options, bucket_url: str) -> dict[str, Any]:
    """Merge the options and the environment into a bucket's settings, with normalised names. Sends no request."""
    scheme, _, bucket = bucket_url.partition("://")
    given, found = _given(options, scheme), _environment(scheme)
    if _IDENTITY & given.keys():
        found = {name: value for name, value in found.items() if name not in _IDENTITY}
    if given.keys() & {"endpoint", "account_name"}:
        found = {name: value for name, value in found.items() if name not in _ADDRESS}
    merged = found | given
    if scheme == "s3":
        merged["region"] = merged.get("region") or merged.get("default_region")
        if merged.get("endpoint") and is_true(merged.get("virtual_hosted_style_request")):
            merged["endpoint"] = merged["endpoint"].replace(f"//{bucket}.", "//", 1)
        if not merged.get("endpoint") and (merged["region"] or "").startswith("cn-"):
            merged["endpoint"] = f"https://s3.{merged['region']}.amazonaws.com.cn"
    elif scheme != "gs":
        merged |= _azure_account(merged, bucket.partition("@")[2])
    return merged


def with_bucket_region(options: Options, bucket_url: str) -> dict[str, Any]:
    """Return the normalised options, with an S3 bucket's actual region, as obstore follows no redirect to it."""
    scheme, _, bucket = bucket_url.partition("://")
    given = _given(options, scheme)
    if scheme != "s3" or is_express(bucket):
        return given
    known = settings(options, bucket_url)
    endpoint = known.get("endpoint") or f"https://s3.{known['region'] or 'us-east-1'}.amazonaws.com"
    region = _bucket_region(_bucket_endpoint(known, endpoint, bucket), known.get("client_options") or {})
    return given | {"region": region} if region else given


def obstore_arguments(options: Options, bucket_url: str) -> dict[str, Any]:
    """Return the arguments for obstore's store, overriding any environment variable that it would prefer to them."""
    scheme, _, bucket = bucket_url.partition("://")
    arguments, known, found = _given(options, scheme), settings(options, bucket_url), _environment(scheme)
    if _IDENTITY & arguments.keys():
        arguments.setdefault("skip_signature", False)
    if (known.get("endpoint") or "").startswith("http://") and "allow_http" not in found:
        arguments["client_options"] = {"allow_http": True, **(arguments.get("client_options") or {})}
    if scheme == "s3":
        return {"bucket": bucket, **arguments, **_s3_overrides(known, bucket, "session_token" in found)}
    if scheme == "gs":
        names = {"service_account", "service_account_key", "bearer_token"}
        if (chosen := names & arguments.keys()) and (rivals := (names - chosen) & found.keys()):
            raise InvalidArgumentError(
                f"The variable GOOGLE_{min(rivals).upper()} names another identity than the one given for "
                f"{bucket_url}, and can't be overridden. Unset it."
            )
        return {"bucket": bucket, **arguments}
    kind = next((kind for name, kind in _AZURE_CREDENTIALS.items() if name in arguments), None)
    overrides = {"use_emulator": False, **({"credential_type": kind} if kind else {})}
    overrides |= {name: known[name] for name in (*_ADDRESS, "authority_host") if name in known}
    return {"container_name": bucket.partition("@")[0], **arguments, **overrides}


def azure_bucket(bucket_url: str, options: Options) -> str:
    """Return a container's URL in Spark's form, `abfss://container@account.dfs.core.windows.net`."""
    container = bucket_url.partition("://")[2]
    if "@" in container:
        return f"abfss://{container}"
    known = settings(options, bucket_url)
    if not (account := known.get("account_name")):
        raise InvalidArgumentError(
            f"Spark needs the storage account of {bucket_url}. Give account_name in storage_options, "
            "or write the URL as abfss://container@account.dfs.core.windows.net."
        )
    return f"abfss://{container}@{account}.dfs.{_azure_domain(known.get('endpoint', '')) or 'core.windows.net'}"


def with_static_credentials(options: Options) -> dict[str, Any]:
    """Replace a credential provider with its current credentials, for use in another process."""
    options = dict(options)
    if provider := options.pop("credential_provider", None):
        issued = provider()
        token = "session_token" if "access_key_id" in issued else "bearer_token"
        options = {**getattr(provider, "config", {}), **options}
        for name, value in issued.items():
            if value and name != "expires_at":
                options[token if name == "token" else _ALIASES.get(name, name)] = value
    return options


def environment_options(options: Options, bucket_url: str) -> dict[str, Any]:
    """Return the credentials and endpoint settings that come from this process's environment, for an executor."""
    scheme = bucket_url.partition("://")[0]
    names = (_INHERITED & _environment(scheme).keys()) - _given(options, scheme).keys()
    return {name: value for name, value in settings(options, bucket_url).items() if name in names}


def is_true(value: object) -> bool:
    return str(value).lower() in {"1", "true", "yes", "on"}


def is_express(bucket: str) -> bool:
    return bucket.endswith("--x-s3")


def _normalised(options: Options, scheme: str) -> dict[str, Any]:
    aliases = _ALIASES | ({"token": "session_token"} if scheme == "s3" else {})
    bare = {re.sub(f"^{_PREFIXES[scheme]}", "", name.lower()): value for name, value in options.items()}
    plain = {aliases.get(name, name): value for name, value in bare.items() if value not in (None, "")}
    if endpoint := plain.pop("endpoint_url_s3", None):
        plain["endpoint"] = endpoint
    return plain


def _given(options: Options, scheme: str) -> dict[str, Any]:
    layers = (getattr(options.get("credential_provider"), "config", None), options.get("config"), options)
    given = {name: value for layer in layers for name, value in _normalised(layer or {}, scheme).items()}
    given.pop("config", None)
    return given


def _environment(scheme: str) -> dict[str, Any]:
    variables = {name: value for name, value in os.environ.items() if re.match(_PREFIXES[scheme], name.lower())}
    return _normalised(variables, scheme)


def _bucket_endpoint(known: Options, endpoint: str, bucket: str) -> str:
    is_virtual = is_true(known.get("virtual_hosted_style_request"))
    return endpoint.replace("//", f"//{bucket}.", 1) if is_virtual else f"{endpoint.rstrip('/')}/{bucket}"


def _s3_overrides(known: Options, bucket: str, has_variable_token: bool) -> dict[str, Any]:
    is_virtual = is_true(known.get("virtual_hosted_style_request"))
    overrides: dict[str, Any] = {"virtual_hosted_style_request": is_virtual}
    if endpoint := known.get("endpoint"):
        overrides["aws_endpoint_url_s3"] = _bucket_endpoint(known, endpoint, bucket) if is_virtual else endpoint
    elif is_express(bucket):
        overrides["s3_express"] = True
    if has_variable_token and "secret_access_key" in known and "session_token" not in known:
        keys = {name: known.get(name) for name in ("access_key_id", "secret_access_key", "token", "expires_at")}
        overrides["credential_provider"] = lambda: keys
    return overrides


def _azure_domain(host: str) -> str | None:
    found = re.search(r"\.(?:blob|dfs)\.([^/:]+)", host)
    return found[1] if found else None


def _azure_account(known: Options, host: str) -> dict[str, str]:
    """Resolve the account name, endpoint and authority host. An account in the URL's `host` overrides the options."""
    account, endpoint = host.partition(".")[0] or known.get("account_name"), known.get("endpoint")
    if not account or is_true(known.get("use_emulator")):
        return {"account_name": account} if account else {}
    if not endpoint or known.get("account_name", account) != account:
        usual = "fabric.microsoft.com" if is_true(known.get("use_fabric_endpoint")) else "core.windows.net"
        domain = _azure_domain(host) if host else usual
        if domain not in _AZURE_CLOUDS:
            raise InvalidArgumentError(
                f"{host} is in no Azure cloud that we know. Give the account's URL in the connection, or as the "
                "endpoint in storage_options."
            )
        endpoint = f"https://{account}.blob.{domain}"
    authority = _AZURE_CLOUDS.get(_azure_domain(urlsplit(endpoint).netloc) or "", _AZURE_CLOUDS["core.windows.net"])
    return {
        "account_name": account,
        "endpoint": endpoint.replace(".dfs.", ".blob.", 1),
        "authority_host": known.get("authority_host", authority),
    }


def _bucket_region(url: str, client_options: Mapping[str, Any]) -> str | None:
    """Return the bucket's region, or None if unknown. A connection error is left for the next request to report."""
    names = ("proxy_url", "root_certificate", "allow_invalid_certificates")
    try:
        return _request_region(url, *map(client_options.get, names))
    except (OSError, HTTPException, ValueError):
        return None


@lru_cache(256)
def _request_region(
    url: str, proxy: str | None, certificate: str | bytes | None, trusts_all: bool | None
) -> str | None:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    if trusts_all:
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    elif url.startswith("https:"):
        context.load_default_certs()
        if certificate:
            pem = certificate.decode() if isinstance(certificate, bytes) else certificate
            context.load_verify_locations(cadata=pem)
    # No error handlers and no signature: a 403 or a redirect has the region header too.
    opener = urllib.request.OpenerDirector()
    opener.add_handler(urllib.request.ProxyHandler({"http": proxy, "https": proxy} if proxy else None))
    opener.add_handler(urllib.request.HTTPHandler())
    opener.add_handler(urllib.request.HTTPSHandler(context=context))
    opener.add_handler(urllib.request.UnknownHandler())
    with opener.open(urllib.request.Request(url, method="HEAD"), timeout=_REGION_TIMEOUT_SECONDS) as reply:
        if reply.status >= 500 and reply.status != 501:
            raise HTTPException(reply.reason)
        return reply.headers["x-amz-bucket-region"]
