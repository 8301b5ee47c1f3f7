"""Tries a request again where that may help, and words its failure without credentials."""

from __future__ import annotations

import asyncio
import errno
import os
import random
import ssl
import time
from collections.abc import Awaitable, Callable
from typing import TypeVar

from headrace.core.errors import log, printable

T = TypeVar("T")

_RETRIES, _RETRIES_VARIABLE = 8, "HEADRACE_RETRIES"
_FIRST_PAUSE, _LONGEST_PAUSE = 0.1, 10.0
_QUIET_ATTEMPTS, _QUIET_SECONDS = 3, 60.0
# Not the global generator, which is the user's.
_jitter = random.Random()
_last_warning = -_QUIET_SECONDS


class NoRanges(OSError):
    """The server sends an object only from its start, or does not say how long it is."""


class Unreachable(ConnectionError):
    """The storage did not answer in any attempt. That says nothing about the object."""


async def with_retries(url: str, request: Callable[[], Awaitable[T]], seconds: float | None) -> T:
    """`seconds` is the limit for one attempt."""
    attempt, began = 0, time.monotonic()
    while True:
        try:
            return await asyncio.wait_for(request(), seconds)
        except Exception as error:
            final, cause = _final_form(url, error), _words(error)
        # Raised out here, so that no chained exception shows the whole URL.
        if final:
            raise final
        attempt += 1
        if attempt > _retries():
            raise Unreachable(
                f"cannot read {printable(url)}: {attempt} attempts failed in "
                f"{time.monotonic() - began:.0f} s, the last with {cause}. "
                f"To try for longer, raise {_RETRIES_VARIABLE}."
            )
        if attempt == _QUIET_ATTEMPTS:
            _warn(url, cause)
        await asyncio.sleep(
            min(_FIRST_PAUSE * 2 ** min(attempt - 1, 10), _LONGEST_PAUSE) * _jitter.uniform(0.5, 1.5)
        )


def _final_form(url: str, error: Exception) -> Exception | None:
    """What to raise, unless another attempt may succeed."""
    name, status = printable(url), getattr(error, "status", None)
    if isinstance(error, FileNotFoundError) or status in (404, 410):
        return FileNotFoundError(errno.ENOENT, "No such file or directory", name)
    if isinstance(error, (IsADirectoryError, NotADirectoryError, NoRanges)):
        return type(error)(f"{name}: {printable(error)}")
    if isinstance(error, PermissionError) or status in (401, 403) or "Credentials" in type(error).__name__:
        return PermissionError(
            f"may not read {name} ({_words(error)}). Credentials come from the environment, or from "
            'fsspec.config.conf; a public bucket needs fsspec.config.conf["s3"] = {"anon": True}.'
        )
    if isinstance(error, ImportError):
        return ImportError(f"cannot read {name}: {printable(error)}")
    if (
        isinstance(error, (ValueError, TypeError, NotImplementedError, ssl.SSLCertVerificationError))
        or getattr(error, "errno", None) in (errno.EINVAL, errno.ENOSPC)
        or (isinstance(status, int) and 400 < status < 500 and status not in (408, 429))
        or type(error).__name__ == "ParamValidationError"
    ):
        return OSError(f"cannot read {name}: {_words(error)}")
    return None


def _words(error: Exception) -> str:
    return f"{type(error).__name__}: {printable(error)}".removesuffix(": ")


def _retries() -> int:
    setting = os.environ.get(_RETRIES_VARIABLE, str(_RETRIES))
    if not setting.isdecimal():
        raise ValueError(f"{_RETRIES_VARIABLE} must be a whole number, not {setting!r}")
    return int(setting)


def _warn(url: str, cause: str) -> None:
    global _last_warning
    if time.monotonic() - _last_warning > _QUIET_SECONDS:
        _last_warning = time.monotonic()
        log.warning("headrace: cannot read %s yet (%s); trying again", printable(url), cause)
