"""The report: one HTML page that needs no other file, runs no script and fetches nothing."""

from __future__ import annotations

import base64
import html
import io
from collections import Counter
from collections.abc import Iterator, Mapping
from importlib import resources
from typing import Any

import numpy as np

from headrace.check.kinds import ERRORS, KINDS
from headrace.check.summary import Summary, describe, severity, wording
from headrace.check.survey import Survey
from headrace.core.errors import printable
from headrace.io import paths
from headrace.vision import Load, Resize
from headrace.vision.thumbnail import Legend, thumbnail

_LISTED, _THUMBNAILS, _SIDE, _BARS = 200, 24, 240, 30
_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"


def page(summary: Summary) -> Iterator[str]:
    style = resources.files("headrace.check").joinpath("page.css").read_text(encoding="utf-8")
    name = _text(", ".join(survey.opened.name for survey in summary.surveys))
    yield (
        '<!doctype html>\n<html lang="en"><head><meta charset="utf-8">'
        f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">'
        '<meta name="viewport" content="width=device-width, initial-scale=1"><link rel="icon" href="data:,">'
        f"<title>headrace check: {name}</title><style>{style}</style></head><body><main><h1>{name}</h1>"
        f'<p class="verdict"><b class="{"error" if summary.errors else "fine"}">{summary.verdict}.</b> '
        f"{_text(summary.advice)}</p><h2>Findings</h2>"
    )
    for kind, found in summary.by_kind.items():
        yield f"<details{' open' * (kind in ERRORS or len(found) < 4)}><summary>"
        yield f'<span class="badge {severity(kind)}">{severity(kind)}</span> <b>{kind}</b> ({len(found):,}): '
        yield f"{KINDS[kind]}</summary><ul>"
        yield from (f"<li>{_text(wording(finding))}</li>" for finding in found[:_LISTED])
        yield f"<li>... and {len(found) - _LISTED:,} more; --json lists them</li>" * (len(found) > _LISTED)
        yield "</ul></details>"
    yield "<p>None.</p>" * (not summary.by_kind)
    for survey in summary.surveys:
        yield f"<h2>{_text(survey.opened.name)}</h2><p>{_text(describe(survey))}</p>"
        yield f'<div class="charts">{"".join(_charts(survey))}</div>'
        if not survey.is_speech:
            yield "<h3>Samples, those with findings first</h3>"
            yield f'<div class="samples">{"".join(_figures(survey))}</div>'
    yield "</main></body></html>\n"


def _text(text: object) -> str:
    return html.escape(printable(text))


def _charts(survey: Survey) -> Iterator[str]:
    first, second = survey.measures[survey.readable].T
    if counts := survey.class_counts():
        yield _bars("Classes", dict(Counter(counts).most_common()))
    if not len(first):
        return
    if survey.is_speech:
        yield _bars("Duration, seconds", _histogram(first / second))
        yield _bars("Sample rate, Hz", {str(rate): n for rate, n in sorted(Counter(second.tolist()).items())})
        return
    yield _bars("Image size, longer side in pixels", _histogram(np.maximum(first, second)))
    boxes = getattr(survey.records, "box_fields", {}).get("boxes", np.zeros((0, 4)))
    if len(boxes):
        yield _bars("Box size, longer side in pixels", _histogram((boxes[:, 2:] - boxes[:, :2]).max(axis=1)))


def _histogram(values: np.ndarray) -> dict[str, int]:
    """In steps of 1, 2 or 5 times a power of ten."""
    low, high = float(values.min()), float(values.max())
    if low == high:
        return {f"{low:g}": len(values)}
    power = 10 ** np.floor(np.log10((high - low) / 12))
    step = next(power * factor for factor in (1, 2, 5, 10) if (high - low) / (power * factor) <= 12)
    counts = np.bincount((values // step - low // step).astype(int))
    return {f"{(n := low // step + i) * step:g} to {(n + 1) * step:g}": int(c) for i, c in enumerate(counts)}


def _bars(title: str, counts: Mapping[str, int]) -> str:
    most, shown = max(max(counts.values()), 1), list(counts.items())
    if len(shown) > _BARS:
        title += f" (the {_BARS - 5} most and 5 least frequent of {len(shown):,})"
        shown = shown[: _BARS - 5] + shown[-5:]
    rows = "".join(
        f'<tr><th scope="row">{_text(name)}</th><td><i style="width:{100 * count / most:.1f}%"></i></td>'
        f"<td>{count:,}</td></tr>"
        for name, count in shown
    )
    return f"<table><caption>{title}</caption>{rows}</table>"


def _loaded(load: Load, record: Mapping[str, Any]) -> Any:
    try:
        return load(record)
    except (OSError, ValueError) as error:
        if paths.is_storage_fault(record["path"], error):
            raise
        return None


def _figures(survey: Survey) -> Iterator[str]:
    kinds: dict[int, dict[str, None]] = {}
    for finding in sorted(survey.findings, key=lambda finding: list(KINDS).index(finding.kind)):
        if finding.index is not None and survey.readable[finding.index]:
            kinds.setdefault(finding.index, {})[finding.kind] = None
    readable = np.flatnonzero(survey.readable)
    others = readable[:: len(readable) // _THUMBNAILS + 1].tolist()
    records, load = survey.records, Load(Resize(_SIDE))
    legend = Legend(records.classes, skeleton=records.read_info.get("skeleton", ()))
    for index in list(dict.fromkeys([*list(kinds)[: 2 * _THUMBNAILS // 3], *others]))[:_THUMBNAILS]:
        record, file = records[index], io.BytesIO()
        # What cannot be loaded is among the findings: a faulty mask, or boxes for another size.
        bare = {name: value for name, value in record.items() if name not in ("mask", "masks")}
        if not (sample := _loaded(load, record) or _loaded(load, bare)):
            continue
        thumbnail(sample["image"], sample, _SIDE, legend).save(file, "JPEG", quality=80)
        label = record.get("label", "")
        is_named = isinstance(label, int) and 0 <= label < len(records.classes)
        label = record.get("text", records.classes[label] if is_named else label)
        name = _text(paths.basename(record["path"]))
        badges = "".join(f' <span class="badge {severity(k)}">{k}</span>' for k in kinds.get(index, ()))
        data = base64.b64encode(file.getvalue()).decode()
        yield (
            f'<figure><img alt="{name}" src="data:image/jpeg;base64,{data}">'
            f"<figcaption>{name} <b>{_text(label)}</b>{badges}</figcaption></figure>"
        )
