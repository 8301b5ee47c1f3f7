"""Where a URL's query ends in a line, given that it may hold the line's separator without quotes."""

from __future__ import annotations

import re
from collections.abc import Sequence

from headrace.text.numbers import numbers_in

_PLAIN = r"""[^\s"',;|]*"""
# All that may belong to it: up to a blank, a quote or the next URL.
QUERY = rf"(?P<query>\?[\w.%-]{_PLAIN}(?:[,;|](?!\w+://){_PLAIN})*)"
BEFORE_QUERY = r"""://[^\s"',;|?]*(?=\?)"""
_UP_TO_LAST_VALUE = re.compile(r".*[?&][\w.%-]+=")


def separator_after(matches: Sequence[re.Match[str]]) -> str | None:
    """The comma, semicolon or bar that follows the last parameter in all these lines, if it parts fields."""
    afters = [match.string[match.end() :] for match in matches]
    if any("\t" in after for after in afters):
        return None
    for separator in ",;|":
        ends = [match.string[_last_value(match) : match.end() + 1] for match in matches]
        if all(separator in end for end in ends):
            numbers_follow = all(after[:1] == " " and numbers_in(after) for after in afters)
            return None if numbers_follow and not ends[0].endswith(f"{separator} ") else separator
    return None


def end_of_query(match: re.Match[str], separator: str, one_field_follows: bool) -> int:
    if separator in " \t":
        return match.end()
    start = _last_value(match)
    value = match.string[start : match.end()]
    is_last = one_field_follows and separator in value.rstrip(separator)
    at = value.rstrip(separator).rfind(separator) if is_last else value.find(separator)
    return start + at if at >= 0 else match.end()


def _last_value(match: re.Match[str]) -> int:
    before = _UP_TO_LAST_VALUE.match(match["query"])
    return match.start("query") + (before.end() if before else 0)
