"""Tries a request again where that may help."""

from __future__ import annotations

import asyncio
import os
import random
import time
from collections.abc import Awaitable, Callable
from typing import TypeVar

from tenacity import AsyncRetrying, RetryCallState, retry_if_exception, wait_exponential

from headrace.core.errors import log, printable_path
from headrace.io.failures import Unreachable, final_form, reply_to, words
from headrace.io.replies import retry_after

T = TypeVar("T")

_RETRIES, _RETRIES_VARIABLE = 8, "HEADRACE_RETRIES"
_DOUBLING = wait_exponential(0.1, max=10)
_LONGEST_RETRY_AFTER = 300
_QUIET_ATTEMPTS, _QUIET_PAUSE, _QUIET_SECONDS = 3, 5.0, 60.0
# tenacity's own jitter would draw from the global generator, which is the user's.
_jitter = random.Random()
_last_warning = -_QUIET_SECONDS


async def with_retries(url: str, request: Callable[[], Awaitable[T]], seconds: float | None) -> T:
    """`seconds` is the limit for one attempt."""
    retries, began = _retries(), time.monotonic()
    try:  # without tenacity, which costs a third of a small request
        return await asyncio.wait_for(request(), seconds)
    except Exception as error:
        first = [error]

    async def attempt() -> T:
        if first:
            raise first.pop()
        return await asyncio.wait_for(request(), seconds)

    retrying = AsyncRetrying(
        retry=retry_if_exception(lambda error: isinstance(error, Exception) and not final_form(url, error)),
        wait=lambda state: max(_DOUBLING(state) * _jitter.uniform(0.5, 1.5), _asked_pause(state)),
        stop=lambda state: state.attempt_number > retries or _asked_pause(state) > _LONGEST_RETRY_AFTER,
        before_sleep=lambda state: _warn(url, state),
        retry_error_callback=lambda state: _give_up(state, time.monotonic() - began),
    )
    try:
        result: T = await retrying(attempt)
        return result
    except Exception as error:
        failure = final_form(url, error) or Unreachable(f"cannot read {printable_path(url)}: {error}")
    # Raised out here, so that no chained exception shows the whole URL.
    raise failure


def _give_up(state: RetryCallState, seconds: float) -> None:
    cause = words(_error_in(state))
    if (pause := _asked_pause(state)) > _LONGEST_RETRY_AFTER:
        raise Unreachable(
            f"the server answers {cause}, and asks for a pause of {pause:,.0f} s. Try again then."
        )
    raise Unreachable(
        f"{state.attempt_number} attempts failed in {seconds:.0f} s, the last with "
        f"{cause}. To try for longer, raise {_RETRIES_VARIABLE}."
    )


def _error_in(state: RetryCallState) -> BaseException:
    error = state.outcome.exception() if state.outcome else None
    assert error is not None
    return error


def _asked_pause(state: RetryCallState) -> float:
    return retry_after(reply_to(_error_in(state))[1])


def _retries() -> int:
    setting = os.environ.get(_RETRIES_VARIABLE, str(_RETRIES))
    if not setting.isdecimal():
        raise ValueError(f"{_RETRIES_VARIABLE} must be a whole number, not {setting!r}")
    return int(setting)


def _warn(url: str, state: RetryCallState) -> None:
    global _last_warning
    is_slow = state.attempt_number == _QUIET_ATTEMPTS or _asked_pause(state) > _QUIET_PAUSE
    if is_slow and time.monotonic() - _last_warning > _QUIET_SECONDS:
        _last_warning = time.monotonic()
        name, cause = printable_path(url), words(_error_in(state))
        log.warning(
            "headrace: cannot read %s yet (%s); trying again in %.1f s", name, cause, state.upcoming_sleep
        )
