"""S3, through s3fs. Its own reads drop the reply's headers, which tell the size and the version."""

from __future__ import annotations

from typing import Any

from headrace.io import replies
from headrace.io.credentials import configured
from headrace.io.failures import reply_to
from headrace.io.replies import Part
from headrace.io.stores.base import MOST_IN_FLIGHT, Page, Store, stamp_of


class S3Store(Store):
    async def read(self, start: int, stop: int) -> Part:
        system, path = self.system()
        bucket, key, version = system.split_path(path)
        wanted = {"Range": replies.range_header(start, stop)} | ({"VersionId": version} if version else {})
        try:
            reply = await system._call_s3("get_object", Bucket=bucket, Key=key, **wanted, **system.req_kw)
        except OSError as error:
            if reply_to(error)[0] != replies.PAST_THE_END:
                raise
            return replies.past_the_end(start)
        try:
            body = await reply["Body"].read()
        finally:
            reply["Body"].close()
        headers = reply["ResponseMetadata"]["HTTPHeaders"]
        return replies.part_in(headers, body, start, stop, "content-range" in headers)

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
