"""`os.path` for paths and URLs alike.

Only the storage's "not found" means that something is absent: an outage or a refusal raises.
Names are always plain text. They are percent-encoded as they become part of an HTTP URL.
"""

from __future__ import annotations

import contextlib
import functools
import io
import itertools
import os
import posixpath
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextvars import ContextVar
from typing import IO, TYPE_CHECKING, ParamSpec, TypeVar
from urllib.parse import quote, unquote

from headrace.io import origins
from headrace.io.urls import is_http, is_url, split_url

if TYPE_CHECKING:
    from headrace.io.fetched import Fetched

P = ParamSpec("P")
T = TypeVar("T")

_ASKED_AT_ONCE = 1000
_IS_POSIX = os.sep == "/"
# Empty until a URL is met.
_remembered: ContextVar[list[Fetched] | None] = ContextVar("remembered", default=None)


def join(folder: str, *names: str) -> str:
    """A name that is a URL or an absolute path starts afresh. `..` never leaves a bucket or host."""
    for name in names:
        if "://" in name and is_url(name):
            origins.note_listed(name)
            folder = name
        elif "://" in folder and is_url(folder) and not os.path.isabs(name):
            name = name.replace(os.sep, "/")
            top, path, tail = split_url(folder)
            name = quote(name, errors="surrogateescape") if is_http(folder) else name
            folder = _url(top, f"{path}/{name}", tail)
        elif _IS_POSIX and folder[-1:] not in "/" and name[:1] != "/":  # this runs for every sample
            folder = f"{folder}/{name}"
        else:
            folder = os.path.join(folder, name)
    return folder


def isabs(path: str) -> bool:
    return is_url(path) or os.path.isabs(path)


def abspath(path: str | os.PathLike[str]) -> str:
    return _url(*split_url(path)) if is_url(path) else os.path.abspath(path)


def realpath(path: str) -> str:
    return abspath(path) if is_url(path) else os.path.realpath(path)


def dirname(path: str) -> str:
    if not is_url(path):
        return os.path.dirname(path)
    top, inner, tail = split_url(path)
    return _url(top, inner.rpartition("/")[0], tail)


def basename(path: str) -> str:
    if not is_url(path):
        return os.path.basename(path)
    name = split_url(path)[1].rpartition("/")[2]
    return unquote(name, errors="surrogateescape") if is_http(path) else name


def suffix(path: str) -> str:
    """In lower case."""
    return os.path.splitext(basename(path))[1].lower()


def has_suffix(path: str, suffixes: str | tuple[str, ...]) -> bool:
    return (basename(path) if "://" in path else path).lower().endswith(suffixes)


def with_suffix(path: str, new: str) -> str:
    top, inner, tail = split_url(path) if is_url(path) else ("", path, "")
    return top + os.path.splitext(inner)[0] + new + tail


def without_query(path: str) -> str:
    return "".join(split_url(path)[:2]) if is_http(path) else path


def can_list(folder: str) -> bool:
    return not is_http(folder)


def isfile(path: str) -> bool:
    if not is_url(path):
        return os.path.isfile(path)
    with _fetched() as fetched:
        return fetched.kind_of(path) == "file"


def may_be_read(path: str) -> bool:
    """`isfile` for a guess, of which a refusal only means that it is wrong."""
    try:
        return isfile(path)
    except PermissionError:
        return False


def isdir(path: str) -> bool:
    if not is_url(path):
        return os.path.isdir(path)
    with _fetched() as fetched:
        return fetched.is_folder(path)


def exists(path: str) -> bool:
    return isdir(path) or isfile(path) if is_url(path) else os.path.exists(path)


def are_files(paths: Iterable[str]) -> Iterator[bool]:
    remaining = iter(paths)
    while some := list(itertools.islice(remaining, _ASKED_AT_ONCE)):
        look_ahead(some)
        yield from map(isfile, some)


def entries(folder: str) -> Iterator[tuple[str, bool]]:
    """The names in it, each with whether it is a folder."""
    if is_url(folder):
        with _fetched() as fetched:
            found = fetched.entries(abspath(folder))
        yield from found
    else:
        with os.scandir(folder) as local:
            yield from ((entry.name, entry.is_dir()) for entry in local)


def open_binary(file: str) -> IO[bytes]:
    """A list or an annotation file, which is fetched whole."""
    if not is_url(file):
        return open(file, "rb")
    from headrace.io.remote_file import temporary_copy

    if _remembered.get() is None:
        return temporary_copy(file)
    with _fetched() as fetched:
        return fetched.open(file)


def open_text(file: str, encoding: str, errors: str | None = None, newline: str | None = None) -> IO[str]:
    raw = open_binary(file)
    try:
        return io.TextIOWrapper(raw, encoding, errors, newline)
    except BaseException:
        raw.close()
        raise


def is_storage_fault(path: str, error: Exception) -> bool:
    """Whether it says nothing about the object at that URL, and so must not be passed over."""
    return is_url(path) and not isinstance(error, (FileNotFoundError, IsADirectoryError, ValueError))


class remembering:
    """Inside, storage is asked each thing once, and the three functions below have an effect.

    The URLs among `named`, or among the arguments of a function that it decorates, are the user's own.
    """

    def __init__(self, *named: object) -> None:
        for value in named:
            origins.name(value.values() if isinstance(value, Mapping) else [value])

    def __call__(self, function: Callable[P, T]) -> Callable[P, T]:
        @functools.wraps(function)
        def decorated(*arguments: P.args, **keywords: P.kwargs) -> T:
            with remembering(*arguments, keywords):
                return function(*arguments, **keywords)

        return decorated

    def __enter__(self) -> None:
        self._remembered: list[Fetched] = []
        self._token = _remembered.set(self._remembered) if _remembered.get() is None else None

    def __exit__(self, *exception: object) -> None:
        if self._token:
            _remembered.reset(self._token)
        for fetched in self._remembered:
            fetched.close()


def look_ahead(paths: Iterable[str]) -> None:
    """Ask about many URLs at once, for `isfile`. A refusal waits until then."""
    if urls := list(filter(is_url, paths)):
        with _fetched() as fetched:
            fetched.look(urls)


def list_ahead(folders: Iterable[str]) -> None:
    """The same for `entries`, and for `isfile` of what is in them."""
    if urls := [abspath(folder) for folder in folders if is_url(folder) and can_list(folder)]:
        with _fetched() as fetched:
            fetched.list(urls)


def fetch_ahead(files: Iterable[str], guessed: bool = False) -> None:
    """The same for `open_binary` and `isfile`. A refusal raises at once, unless the names are `guessed`."""
    if urls := list(filter(is_url, files)):
        with _fetched() as fetched:
            fetched.fetch(urls, guessed)


@contextlib.contextmanager
def _fetched() -> Iterator[Fetched]:
    from headrace.io.fetched import Fetched  # asyncio and ssl are slow to import

    with remembering():
        remembered = _remembered.get()
        assert remembered is not None
        if not remembered:
            remembered.append(Fetched())
        yield remembered[0]


def _url(top: str, path: str, tail: str) -> str:
    path = posixpath.normpath("/" + path.lstrip("/")).rstrip("/")
    return top + (path[1:] if tail.startswith("::") else path) + tail
