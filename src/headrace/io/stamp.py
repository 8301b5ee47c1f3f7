"""What tells one version of a remote object from the next."""

from __future__ import annotations

from typing import NamedTuple


class Stamp(NamedTuple):
    # The ETag, or else the size and the date.
    version: str
    # In whole seconds since 1970, by the storage's clock.
    modified: int | None


def stamp_from(etag: str | None, size: int | None, modified: float | None) -> Stamp | None:
    """The same for a listing's entry and a reply's headers, which differ in quotes and in precision."""
    seconds = None if modified is None else int(modified)
    if tag := (etag or "").removeprefix("W/").strip('"'):
        return Stamp(tag, seconds)
    return None if seconds is None else Stamp(f"{size}@{seconds}", seconds)
