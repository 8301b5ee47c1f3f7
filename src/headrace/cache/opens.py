"""Sees which files and URLs a thread opens while it makes a sample."""

from __future__ import annotations

import contextlib
import functools
import os
import re
import sys
import threading
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any
from urllib.parse import unquote, urlsplit

from headrace.core.references import is_packaged

Report = Callable[[str, str], None]
READ, WRITE = "read", "write"

# Python's audit events, whose first argument names what is read.
_READS = frozenset({"open", "os.listdir", "os.scandir", "sqlite3.connect"})
_EVENTS = _READS | {"subprocess.Popen", "http.client.send"}
_GET = re.compile(r"GET (?P<target>/\S*) .*?\r\nHost: (?P<host>\S+)", re.DOTALL)
_WRITING = os.O_WRONLY | os.O_CREAT | os.O_TRUNC
# These open their first argument without an audit event. Each is a module, and a function in it.
_UNAUDITED = {
    "av": ["open"],
    "cv2": ["VideoCapture", "imread", "imreadmulti"],
    "decord": ["VideoReader.__init__"],
    "fsspec": ["open"],
    "h5py": ["File.__init__"],
    "pyarrow.parquet": ["read_table", "ParquetFile.__init__"],
    "rasterio": ["open"],
    "safetensors.numpy": ["load_file"],
    "safetensors.torch": ["load_file"],
    "soundfile": ["SoundFile.__init__"],
    "torchaudio": ["load"],
    "torchvision.io": ["decode_image", "read_file", "read_image"],
}
# Code, the system's own files, and settings or credentials in the home folder.
_NO_DATA = re.compile(
    r".*\.pyc?$|/(proc|sys|etc|usr/lib|usr/share/zoneinfo|run/secrets|var/run)/|/dev/(?!shm/)|"
    + re.escape(os.path.expanduser("~").rstrip(os.sep) + os.sep)
    + r"\.(aws|azure|boto|config|netrc)\b"
)


class _Watched(threading.local):
    report: Report | None = None


_watched = _Watched()
_lock = threading.Lock()
# How to put each back.
_replaced: dict[tuple[int, str], Callable[[], None]] = {}
# By the id of the reader, which each keeps alive.
_wrappers: dict[int, Any] = {}
_watchers = 0


@contextlib.contextmanager
def watching(report: Report, aliases: list[tuple[dict[str, Any], str]]) -> Iterator[None]:
    """`report` is called with what is done, and the path or URL, before that is opened.

    `aliases` are variables that may hold one of the readers, as after `from cv2 import imread`.
    """
    global _watchers
    outer, _watched.report = _watched.report, report
    with _lock:
        _add_hook()
        _watchers += 1
        _wrap_readers(aliases)
    try:
        yield
    finally:
        _watched.report = outer
        with _lock:
            _watchers -= 1
            while _replaced and not _watchers:
                _replaced.popitem()[1]()


@functools.cache
def _add_hook() -> None:
    """It cannot be removed, and is called for every event of the process."""

    def hook(event: str, arguments: tuple[Any, ...]) -> None:
        if event in _EVENTS and _watched.report:
            _on_event(event, arguments)

    sys.addaudithook(hook)
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)


def _on_event(event: str, arguments: tuple[Any, ...]) -> None:
    if _is_for_no_map(sys._getframe(2)):
        return
    if event in _READS:
        name = arguments[0]
        if event == "sqlite3.connect" and str(name).startswith("file:"):
            name = unquote(urlsplit(name).path)
        _tell(WRITE if event == "open" and arguments[2] & _WRITING else READ, name)
    elif event == "subprocess.Popen":
        words = list(arguments[1]) if isinstance(arguments[1], (list, tuple)) else []
        for word in [*words, *(re.findall(r"[^\s'\"<|;]+", str(words[-1])) if "-c" in words else ())]:
            if isinstance(word, (str, os.PathLike)) and os.path.isfile(word):
                _tell(READ, word)
    elif isinstance(sent := arguments[1], bytes) and (request := _GET.match(sent.decode("latin-1"))):
        scheme = "https" if arguments[0].default_port == 443 else "http"
        _tell(READ, f"{scheme}://{request['host']}{request['target']}")


def _is_for_no_map(frame: FrameType | None) -> bool:
    """Whether an import, or a cache itself, is what opens it."""
    if frame and frame.f_globals.get("__package__") == __package__:
        return True
    while frame and frame.f_globals.get("__name__") != "headrace.cache.maps":
        if frame.f_code.co_filename.startswith("<frozen importlib"):
            return True
        frame = frame.f_back
    return False


def _tell(action: str, path: Any) -> None:
    if (report := _watched.report) and isinstance(path, (str, bytes, os.PathLike)):
        name = os.fsdecode(path)
        if not (_NO_DATA.match(name) or is_packaged(name)):
            report(action, name)


def _wrap_readers(aliases: list[tuple[dict[str, Any], str]]) -> None:
    _replace(os, "stat", _telling_if_missing)
    for module in _UNAUDITED.keys() & sys.modules.keys():
        for place in _UNAUDITED[module]:
            inside, _, name = place.rpartition(".")
            if owner := getattr(sys.modules[module], inside, None) if inside else sys.modules[module]:
                _replace(owner, name, functools.partial(_telling, place=1 if inside else 0))
    for space, name in aliases:
        if (id(space), name) not in _replaced and (wrapped := _wrappers.get(id(original := space.get(name)))):
            _replaced[id(space), name] = functools.partial(space.__setitem__, name, original)
            space[name] = wrapped


def _replace(owner: Any, name: str, wrap: Callable[[Any], Any]) -> None:
    if (id(owner), name) not in _replaced and (original := getattr(owner, name, None)):
        _replaced[id(owner), name] = functools.partial(setattr, owner, name, original)
        if id(original) not in _wrappers:
            _wrappers[id(original)] = wrap(original)
        setattr(owner, name, _wrappers[id(original)])


def _telling_if_missing(stat: Callable[..., Any]) -> Callable[..., Any]:
    """A function that finds no file depends on there being none."""

    @functools.wraps(stat)
    def telling(path: Any, *arguments: Any, **keywords: Any) -> Any:
        try:
            return stat(path, *arguments, **keywords)
        except FileNotFoundError:
            if _watched.report and not _is_for_no_map(sys._getframe(1)):
                _tell(READ, path)
            raise

    for functions in (os.supports_fd, os.supports_dir_fd, os.supports_follow_symlinks):
        functions.update([telling] if stat in functions else [])
    return telling


def _telling(reader: Callable[..., Any], place: int) -> Callable[..., Any]:
    @functools.wraps(reader)
    def telling(*arguments: Any, **keywords: Any) -> Any:
        path, *rest = [*arguments[place:], *keywords.values(), None]
        mode = keywords.get("mode", rest[0] if rest else None)
        _tell(WRITE if isinstance(mode, str) and mode[:1] in ("w", "x") else READ, path)
        return reader(*arguments, **keywords)

    return telling
