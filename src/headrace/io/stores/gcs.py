"""Google Cloud Storage, through gcsfs. Its own errors drop the reply's status and headers."""

from __future__ import annotations

import inspect
from types import MethodType
from typing import Any

from headrace.io import replies
from headrace.io.credentials import configured
from headrace.io.failures import BadStatus
from headrace.io.replies import Part
from headrace.io.stores.base import Page, Store, stamp_of

_NOT_FOUND, _FIRST_ERROR = 404, 400
_LONGEST_REASON = 500


class GcsStore(Store):
    async def read(self, start: int, stop: int) -> Part:
        system, path = self.system()
        wanted = {"Range": replies.range_header(start, stop), "Accept-Encoding": "identity"}
        try:
            headers, body = await system._call("GET", system.url(path), headers=wanted)
        except BadStatus as error:
            if error.status != replies.PAST_THE_END:
                raise
            return replies.past_the_end(start)
        return replies.part_in(headers, body, start, stop, "content-range" in headers)

    async def stamps(self, start: str) -> Page:
        system, path = self.system()
        bucket, _, prefix = f"{path}/".partition("/")
        page = await system._call(
            "GET", "b/{}/o", bucket, json_out=True, delimiter="/", prefix=prefix, pageToken=start or None
        )
        files = [system._process_object(bucket, one) for one in page.get("items", ())]
        return [(one["name"].rpartition("/")[2], stamp_of(one)) for one in files], page.get("nextPageToken")

    def system(self) -> tuple[Any, str]:
        import fsspec

        session = configured("gs", "gcs").get("session_kwargs") or {}
        system, path = fsspec.url_to_fs(self.url, session_kwargs=session | {"raise_for_status": _check})
        # A decorator gives it six attempts, which would multiply ours, and no option changes that.
        system._request = MethodType(inspect.unwrap(type(system)._request), system)
        return system, path


async def _check(response: Any) -> None:
    """gcsfs needs to see "not found" itself, to tell a folder from a file."""
    if response.status >= _FIRST_ERROR and response.status != _NOT_FOUND:
        reason = " ".join((await response.text(errors="replace")).split())[:_LONGEST_REASON]
        raise BadStatus(response.status, reason or response.reason, response.headers)
