"""Repeats a request that botocore made for one object for the others in its bucket.

Most of what botocore spends on a request goes into working out the same address and headers, and into
parsing a reply of which we read a few headers. The repeats skip that. They still get their keys from the
same client and are sent by it, so its credentials, proxies, certificates and timeouts hold.
"""

from __future__ import annotations

import contextlib
import time
from collections.abc import Iterator
from contextvars import ContextVar
from http.client import responses
from types import SimpleNamespace
from typing import Any
from urllib.parse import quote, urlsplit

from aiobotocore.endpoint import convert_to_response_dict
from aiobotocore.httpchecksum import handle_checksum_body
from botocore import UNSIGNED
from botocore.auth import EMPTY_SHA256_HASH, SIGV4_TIMESTAMP, S3SigV4Auth
from botocore.awsrequest import AWSPreparedRequest

from headrace.io.failures import BadStatus
from headrace.io.replies import Headers

_OPERATION, _VERSION_4 = "GetObject", "s3v4"
# botocore follows these to another region, or words the reason.
_LEFT_TO_BOTOCORE = range(300, 404)
_watched: ContextVar[tuple[str, list[Repeat]] | None] = ContextVar("watched", default=None)


class Repeat:
    def __init__(self, request: Any, prefix: str, signer: Any | None) -> None:
        """`request` is yet to be signed, and `prefix` is its address up to the object's key."""
        self._prefix, self._path, self._signer = prefix, urlsplit(prefix).path, signer
        # The others number that one request and its attempts.
        self._headers = {n.lower(): v for n, v in request.headers.items() if not n.startswith("amz-sdk-")}
        self._checksums = request.context.get("checksum", {})
        if signer:
            scope = request.context.get("signing", {})
            self._scope = (
                scope.get("signing_name", signer.signing_name),
                scope.get("region", signer.region_name),
            )
            covered = S3SigV4Auth(None, *self._scope).headers_to_sign(request).items()
            self._covered = {n: " ".join(v.split()) for n, v in covered if n == "host" or n in self._headers}

    async def get(self, client: Any, key: str, wanted: str) -> tuple[Headers, Any] | None:
        """The reply's headers and its unread body, or None if botocore has to ask."""
        key, own = _quoted(key), {"range": wanted}
        if self._signer:
            own = await self._signed(key, own)
        request = AWSPreparedRequest("GET", self._prefix + key, self._headers | own, None, stream_output=True)
        response = await client._endpoint.http_session.send(request)
        operation = client.meta.service_model.operation_model(_OPERATION)
        reply = await convert_to_response_dict(response, operation)
        if (status := response.status_code) in _LEFT_TO_BOTOCORE:
            return None
        if status >= _LEFT_TO_BOTOCORE.stop:
            raise BadStatus(status, responses.get(status, ""), reply["headers"])
        await handle_checksum_body(response, reply, {"checksum": self._checksums}, operation)
        return reply["headers"], reply["body"]

    async def _signed(self, key: str, own: dict[str, str]) -> dict[str, str]:
        """With the headers of Signature Version 4, which botocore's `add_auth` is slow to spell out."""
        assert self._signer
        auth = await self._signer.get_auth_instance(*self._scope, _VERSION_4)  # it renews keys that expire
        now = time.strftime(SIGV4_TIMESTAMP, time.gmtime())
        own = own | {"x-amz-date": now, "x-amz-content-sha256": EMPTY_SHA256_HASH}
        if token := auth.credentials.token:
            own["x-amz-security-token"] = token
        covered = dict(sorted((self._covered | own).items()))
        names, lines = ";".join(covered), [f"{name}:{value}" for name, value in covered.items()]
        canonical = "\n".join(["GET", self._path + key, "", *lines, "", names, EMPTY_SHA256_HASH])
        dated = SimpleNamespace(context={"timestamp": now})
        signature = auth.signature(auth.string_to_sign(dated, canonical), dated)
        claim = f"Credential={auth.scope(dated)}, SignedHeaders={names}, Signature={signature}"
        return own | {"authorization": f"AWS4-HMAC-SHA256 {claim}"}


@contextlib.contextmanager
def watching(client: Any, key: str) -> Iterator[list[Repeat]]:
    """Gets the last request for that key which the calling task makes, if it can be repeated."""
    client.meta.events.register_last(f"before-sign.s3.{_OPERATION}", _note, unique_id=__name__)
    found: list[Repeat] = []
    token = _watched.set((_quoted(key), found))
    try:
        yield found
    finally:
        _watched.reset(token)


def _note(request: Any, request_signer: Any, signature_version: Any, **_: Any) -> None:
    if not (watched := _watched.get()):
        return
    key, found = watched
    found.clear()  # it was redirected
    if (
        signature_version in (_VERSION_4, UNSIGNED)
        and "?" not in request.url
        and request.url.endswith(f"/{key}")
    ):
        signer = None if signature_version is UNSIGNED else request_signer
        found.append(Repeat(request, request.url.removesuffix(key), signer))


def _quoted(key: str) -> str:
    return quote(key, safe="/~")
