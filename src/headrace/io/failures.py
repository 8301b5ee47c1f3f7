"""Tells a failure that may pass from one that will not, and words it without credentials."""

from __future__ import annotations

import errno
import ssl
from collections.abc import Iterator, Mapping

from headrace.core.errors import printable, printable_path

_CREDENTIALS = (
    "Credentials come from the environment, or from fsspec.config.conf; a public bucket needs "
    'fsspec.config.conf["s3"] = {"anon": True}, or fsspec.config.conf["gs"] = {"token": "anon"}.'
)


class NoRanges(OSError):
    """The server sends an object only from its start, or does not say how long it is."""


class Unreachable(ConnectionError):
    """The storage did not answer in any attempt. That says nothing about the object."""


class Refused(Exception):
    def __init__(self, what: str, advice: str) -> None:
        super().__init__(what)
        self.advice = advice


class BadStatus(Exception):
    def __init__(
        self, status: int, reason: str, headers: Mapping[str, str], advice: str = _CREDENTIALS
    ) -> None:
        super().__init__(f"{status} {reason}".strip())
        self.status, self.headers, self.advice = status, headers, advice


def changed(url: str) -> OSError:
    return OSError(
        f"{printable_path(url)} changed while it was being read, so its parts do not belong together"
    )


def final_form(url: str, error: BaseException) -> Exception | None:
    """What to raise, unless another attempt may succeed."""
    name, status = printable_path(url), reply_to(error)[0]
    if isinstance(error, FileNotFoundError) or status in (404, 410):
        return FileNotFoundError(errno.ENOENT, "No such file or directory", name)
    if isinstance(error, (IsADirectoryError, NotADirectoryError, NoRanges)):
        return type(error)(f"{name}: {printable(error)}")
    if (
        isinstance(error, (PermissionError, Refused))
        or status in (401, 403)
        or "Credentials" in type(error).__name__
    ):
        advice = printable(getattr(error, "advice", _CREDENTIALS))
        return PermissionError(f"may not read {name} ({words(error)}). {advice}")
    if isinstance(error, ImportError):
        return ImportError(f"cannot read {name}: {printable(error)}")
    if (
        isinstance(error, (ValueError, TypeError, NotImplementedError))
        or any(isinstance(cause, ssl.SSLCertVerificationError) for cause in _causes(error))
        or getattr(error, "errno", None) in (errno.EINVAL, errno.ENOSPC)
        or (300 <= status < 500 and status not in (408, 429))
        or type(error).__name__ == "ParamValidationError"
    ):
        return OSError(f"cannot read {name}: {words(error)}")
    return None


def reply_to(error: BaseException) -> tuple[int, Mapping[str, str]]:
    """The status and the headers, if a server answered. Look headers up in lower case."""
    if isinstance(response := getattr(error.__cause__, "response", None), dict):  # botocore's, under s3fs's
        reply = response.get("ResponseMetadata", {})
        return reply.get("HTTPStatusCode", 0), reply.get("HTTPHeaders", {})
    status = getattr(error, "status", None)
    return status if isinstance(status, int) else 0, getattr(error, "headers", None) or {}


def words(error: BaseException) -> str:
    kind = "" if isinstance(error, (BadStatus, Refused)) else f"{type(error).__name__}: "
    return f"{kind}{printable(error)}".removesuffix(": ")


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    while error:
        yield error
        error = error.__cause__ or error.__context__
