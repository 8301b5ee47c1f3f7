"""Opens a sample's file, wherever it is."""

from __future__ import annotations

import io
import os
from typing import Any

from headrace.core.context import active
from headrace.io import origins, watching
from headrace.io.urls import is_url

_HEADER_BYTES = 1 << 15


def open_raw(path: Any) -> tuple[io.RawIOBase, int]:
    """The file and its size. In a loader, a URL's first bytes have usually arrived already."""
    if is_url(path):
        from headrace.io.remote_file import RemoteFile  # asyncio and ssl are slow to import

        if not active.context:  # in a pipeline, URLs are data
            origins.name_unless_listed(path)
        storage = active.context and active.context.storage
        remote = RemoteFile(path, storage.head(path) if storage else None)
        return remote, remote.size
    file = io.FileIO(path)
    return file, os.fstat(file.fileno()).st_size


def open_header(path: Any) -> tuple[io.RawIOBase, int]:
    """As `open_raw`, but fetches less at first."""
    if not is_url(path):
        return open_raw(path)
    from headrace.io import objects
    from headrace.io.remote_file import RemoteFile

    remote = RemoteFile(path, objects.wait_for(objects.head(path, _HEADER_BYTES)))
    return remote, remote.size


def read_bytes(path: str | os.PathLike[str]) -> bytes:
    """The content of a file or a URL.

    In a map, a URL that is the record's `path` is fetched ahead of time, as it is for `Load`.
    """
    watching.opens(path)
    with open_raw(path)[0] as file:
        return file.readall()
