"""Finds an S3 bucket's region. obstore doesn't follow region redirects, and fails if it is given the wrong one."""

import ssl
import urllib.request
from collections.abc import Mapping
from functools import lru_cache
from http.client import HTTPException
from typing import Any

_TIMEOUT_SECONDS = 5


def bucket_region(url: str, client_options: Mapping[str, Any]) -> str | None:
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
    with opener.open(urllib.request.Request(url, method="HEAD"), timeout=_TIMEOUT_SECONDS) as reply:
        if reply.status >= 500 and reply.status != 501:
            raise HTTPException(reply.reason)
        return reply.headers["x-amz-bucket-region"]
