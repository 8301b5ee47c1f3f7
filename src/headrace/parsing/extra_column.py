"""Whether what follows the paths of a list is one field that holds the separator, or several columns."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Sequence

from headrace.parsing.cells import QUOTED, cells_of
from headrace.parsing.numbers import is_number

# A split, a fold, a speaker or another file.
_NO_NAME = re.compile(
    r"train(ing|val)?|val(id(ation)?)?|dev|eval|test(ing)?|(fold|spk|speaker)[_-]?\d+|\S+\.(png|jpe?g|xml|npy)",
    re.IGNORECASE,
)
_YEAR = re.compile(r"(19|20)\d\d")
# A word, an id or a path, but not the end of a sentence.
_TOKEN = re.compile(r"[\w/\\:.-]*\w", re.ASCII)
_WORD = re.compile(rf"(?a:{_TOKEN.pattern})|\w{{1,8}}")
_NEARLY_ALL = 0.9


def has_extra_column(rests: Sequence[str], separator: str, is_padded: bool) -> bool:
    """`is_padded` is whether a blank follows the separator after the path, as it does in prose."""
    rests = [rest for rest in rests if rest]
    marks = [QUOTED.sub("_", rest) for rest in rests]

    def nearly_all(test: Callable[[str], object], texts: Sequence[str]) -> bool:
        return sum(bool(test(text)) for text in texts) >= _NEARLY_ALL * len(texts)

    if not rests or not nearly_all(lambda text: separator in text, marks):
        return False
    rows = [cells_of(rest, separator) for rest in rests]
    edges = [row[0] for row in rows], [row[-1] for row in rows]
    if separator == " " and all(is_number(cell) for row in rows for cell in row):
        return False  # spoken digits, or labels whose lines are refused one by one
    if separator == "|" or any(nearly_all(_NO_NAME.fullmatch, edge) for edge in edges):
        return True
    has_figures = any(nearly_all(_is_figure, edge) for edge in edges)
    if separator == " ":
        return has_figures
    if is_padded and (has_figures or nearly_all(_WORD.fullmatch, edges[1])):
        return True
    # Prose has a blank after its commas, or else now more of them and now fewer.
    counts = Counter(len(re.findall(rf"{separator}(?! )", text)) for text in marks)
    if counts[0] > (1 - _NEARLY_ALL) * len(rests):
        return False
    if has_figures:
        return True
    return max(counts.values()) >= _NEARLY_ALL * len(rests) or any(
        nearly_all(_TOKEN.fullmatch, edge) or 2 * len(set(edge)) <= len(set(rests)) for edge in edges
    )


def _is_figure(cell: str) -> bool:
    """The names of cars and wines end in a year."""
    return is_number(cell) and not _YEAR.fullmatch(cell)
