"""S3, through s3fs. Its own reads drop the reply's headers, which tell the size and the version."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

from headrace.io import replies
from headrace.io.credentials import configured
from headrace.io.failures import BadStatus, reply_to
from headrace.io.replies import Headers, Part
from headrace.io.stores.base import MOST_IN_FLIGHT, Page, Store, stamp_of

if TYPE_CHECKING:
    from headrace.io.stores.s3_repeats import Repeat

# By client and bucket. fsspec makes other clients for other options, and in a forked process.
_repeats: WeakKeyDictionary[Any, dict[str, Repeat]] = WeakKeyDictionary()


class S3Store(Store):
    async def read(self, start: int, stop: int) -> Part:
        try:
            headers, stream = await self._get(replies.range_header(start, stop))
        except (OSError, BadStatus) as error:
            if reply_to(error)[0] != replies.PAST_THE_END:
                raise
            return replies.past_the_end(start)
        try:
            body = await stream.read()
        finally:
            stream.close()
        return replies.part_in(headers, body, start, stop, "content-range" in headers)

    async def _get(self, wanted: str) -> tuple[Headers, Any]:
        system, path = self.system()
        from headrace.io.stores.s3_repeats import watching  # it needs what s3fs brings

        bucket, key, version = system.split_path(path)
        await system.set_session()
        client = await system.get_s3(bucket)
        repeats = _repeats.setdefault(client, {})
        repeat = repeats.get(bucket) if key and not version else None
        if repeat and (answer := await repeat.get(client, key, wanted)):
            return answer
        more = system.req_kw | ({"VersionId": version} if version else {})
        with watching(client, key) as made:
            reply = await system._call_s3("get_object", Bucket=bucket, Key=key, Range=wanted, **more)
        # A session of the user's may have handlers that treat each request differently.
        if made and "session" not in system.storage_options:
            repeats[bucket] = made[0]
        return reply["ResponseMetadata"]["HTTPHeaders"], reply["Body"]

    async def stamps(self, start: str) -> Page:
        system, path = self.system()
        bucket, prefix, _ = system.split_path(f"{path}/")
        more = system.req_kw | ({"ContinuationToken": start} if start else {})
        page = await system._call_s3("list_objects_v2", Bucket=bucket, Prefix=prefix, Delimiter="/", **more)
        files = [(one["Key"].removeprefix(prefix), stamp_of(one)) for one in page.get("Contents", ())]
        return files, page.get("NextContinuationToken")

    def system(self) -> tuple[Any, str]:
        import fsspec

        path = self.url.partition("://")[2]
        if ":" in path.partition("/")[0] and not path.startswith("arn:"):  # botocore's error would show it
            raise ValueError(
                "keys and the endpoint come from the environment or fsspec.config.conf, not the URL"
            )
        # botocore would open ten connections at most, and its retries and s3fs's would multiply ours.
        config = {"max_pool_connections": 2 * MOST_IN_FLIGHT} | configured("s3", "s3a").get(
            "config_kwargs", {}
        )
        system = fsspec.filesystem("s3", config_kwargs=config | {"retries": {"total_max_attempts": 1}})
        system.retries = 1
        return system, path
