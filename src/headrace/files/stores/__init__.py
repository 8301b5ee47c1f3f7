"""One attempt at each kind of request, for each kind of storage."""

from __future__ import annotations

from headrace.files.stores.archive import ArchiveStore, is_in_archive
from headrace.files.stores.base import Store
from headrace.files.stores.gcs import GcsStore
from headrace.files.stores.http import HttpStore
from headrace.files.stores.s3 import S3Store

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
