"""Asks S3 where a bucket is. obstore doesn't, and fails on a bucket in another region than the one it is given."""

import ssl
import urllib.request
from collections.abc import Mapping
from functools import lru_cache
from http.client import HTTPException
from typing import Any

_TIMEOUT_SECONDS = 5


def bucket_region(url: str, client_options: Mapping[str, Any]) -> str | None:
    """None if the store doesn't say. If it can't be reached, the next request says why."""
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
            context.load_verify_locations(
                cadata=certificate.decode() if isinstance(certificate, bytes) else certificate
            )
    # With no error handlers, since a refusal or a redirect names the region too. So the request needs no signature.
    opener = urllib.request.OpenerDirector()
    opener.add_handler(urllib.request.ProxyHandler({"http": proxy, "https": proxy} if proxy else None))
    opener.add_handler(urllib.request.HTTPHandler())
    opener.add_handler(urllib.request.HTTPSHandler(context=context))
    opener.add_handler(urllib.request.UnknownHandler())
    with opener.open(urllib.request.Request(url, method="HEAD"), timeout=_TIMEOUT_SECONDS) as reply:
        if reply.status >= 500 and reply.status != 501:
            raise HTTPException(reply.reason)
        return reply.headers["x-amz-bucket-region"]
