"""One attempt at each kind of request, for each kind of storage."""

from __future__ import annotations

from headrace.io.stores.archive import ArchiveStore, is_in_archive
from headrace.io.stores.base import Store
from headrace.io.stores.gcs import GcsStore
from headrace.io.stores.http import HttpStore
from headrace.io.stores.s3 import S3Store

_BY_PROTOCOL: dict[str, type[Store]] = {
    "http": HttpStore,
    "https": HttpStore,
    "s3": S3Store,
    "s3a": S3Store,
    "gs": GcsStore,
    "gcs": GcsStore,
}


def store_for(url: str) -> Store:
    return ArchiveStore(url) if is_in_archive(url) else _BY_PROTOCOL.get(url.partition("://")[0], Store)(url)
