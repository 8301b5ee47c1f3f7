"""Where a URL's query ends in a line, given that it may hold the line's separator without quotes."""

from __future__ import annotations

import re
from collections.abc import Sequence

from headrace.parsing.numbers import is_number, numbers_in

_PLAIN = r"""[^\s"',;|]*"""
# All that may belong to it: up to a blank, a quote or the next URL.
QUERY = rf"(?P<query>\?[\w.%-]{_PLAIN}(?:[,;|](?!\w+://){_PLAIN})*)"
BEFORE_QUERY = r"""://[^\s"',;|?]*(?=\?)"""
_UP_TO_LAST_VALUE = re.compile(r".*[?&][\w.%-]+=")


def separator_after(matches: Sequence[re.Match[str]], label_follows: bool) -> str | None:
    """The comma, semicolon or bar that follows the last parameter in all these lines, if it parts fields."""
    values = [match.string[_last_value(match) : match.end()] for match in matches]
    afters = [match.string[match.end() :] for match in matches]
    common = [mark for mark in ",;|" if all(mark in value for value in values)]
    if not common or any("\t" in after for after in afters):
        return None
    if all(after[:1] == " " and numbers_in(after) for after in afters):
        return values[0][-1] if values[0][-1] in common else None
    return max(common, key=values[0].rfind) if label_follows else min(common, key=values[0].find)


def end_of_query(match: re.Match[str], separator: str, label_follows: bool) -> int:
    """Before a label, at the last separator. Before a text or boxes, which have their own, at the first."""
    if separator in " \t":
        return match.end()
    start = _last_value(match)
    value = match.string[start : match.end()]
    if not is_number(match.string[match.end() :].strip()) and separator in value.rstrip(separator):
        value = value.rstrip(separator)  # it ends the row, or is part of a label of several words
    at = value.rfind(separator) if label_follows else value.find(separator)
    return start + at if at >= 0 else match.end()


def _last_value(match: re.Match[str]) -> int:
    before = _UP_TO_LAST_VALUE.match(match["query"])
    return match.start("query") + (before.end() if before else 0)
