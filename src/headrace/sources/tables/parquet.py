"""`parquet`: a stream of rows that knows its length."""

from __future__ import annotations

import importlib.util
import os
from collections.abc import Iterable, Sequence

from headrace.io import paths
from headrace.plan.stream import Stream
from headrace.sources.records import StrPath
from headrace.sources.shards.names import shards_named

SUFFIXES = ".parquet", ".parq", ".pq"
# Arrow's issues 43949 and 48311.
_OLDEST_ARROW = 24


def names_parquet(path: str) -> bool:
    """Whether it is such a file, a pattern for some, or a folder that has some."""
    if paths.has_suffix(path, SUFFIXES):
        return True
    is_folder = paths.can_list(path) and paths.isdir(path)
    return is_folder and any(name.lower().endswith(SUFFIXES) for name, _ in paths.entries(path))


def parquet(
    files: StrPath | Iterable[StrPath],
    columns: Sequence[str] | None = None,
    *,
    root: StrPath | None = None,
    media: str | None = None,
) -> Stream:
    """A record for each row of Parquet files, with "bytes" and "path" for its image or audio.

    `files` is a file, a folder, a pattern such as "train-*.parquet", or a list of those. Any may be a URL,
    and relative ones start at `root`. Only `columns` are read. `media` names the one that becomes "bytes".
    `.shuffle(window)` shuffles the row groups too.
    """
    if importlib.util.find_spec("pyarrow") is None:
        raise ModuleNotFoundError("Parquet needs pyarrow: pip install pyarrow", name="pyarrow")
    if int((version := importlib.import_module("pyarrow").__version__).partition(".")[0]) < _OLDEST_ARROW:
        raise ImportError(
            f"Parquet needs pyarrow {_OLDEST_ARROW} or later, and this is {version}, whose buffered reads "
            "can give wrong bytes: pip install --upgrade pyarrow"
        )
    from headrace.sources.tables.shards import ParquetShards

    if columns is not None and (isinstance(columns, str) or not columns):
        raise ValueError(f'columns= takes a list of one or more names, such as ["image"], not {columns!r}')
    patterns = [os.fspath(one) for one in ([files] if isinstance(files, (str, os.PathLike)) else files)]
    with paths.remembering(*patterns, root):
        names = [name for pattern in patterns for name in shards_named(pattern, root, SUFFIXES)]
    if not names:
        raise ValueError("parquet needs at least one file")
    return Stream(ParquetShards.of(names, columns, media))
