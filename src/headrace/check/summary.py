"""The surveys' results, as JSON values and as text."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Sequence
from typing import Any

from headrace.check.kinds import ERRORS, KINDS
from headrace.check.survey import Survey
from headrace.core.errors import printable
from headrace.core.sizes import MiB
from headrace.parsing.findings import Finding


class Summary:
    def __init__(self, surveys: Sequence[Survey], batch_size: int, side: int, seconds: float) -> None:
        self.surveys = surveys
        self.seconds = seconds
        self.by_kind: dict[str, list[Finding]] = {kind: [] for kind in KINDS}
        for survey in surveys:
            for finding in survey.findings:
                self.by_kind[finding.kind].append(finding)
        self.by_kind = {kind: found for kind, found in self.by_kind.items() if found}
        self.errors = sum(len(found) for kind, found in self.by_kind.items() if kind in ERRORS)
        self.warnings = sum(map(len, self.by_kind.values())) - self.errors
        self._budget = max(survey.suggested_budget(batch_size, side) for survey in surveys)
        self._batch = (
            f"{batch_size} clips" if surveys[0].is_speech else f"{batch_size} images of {side}x{side}"
        )

    @property
    def verdict(self) -> str:
        return f"{counted(self.errors, 'error')}, {counted(self.warnings, 'warning')}"

    @property
    def advice(self) -> str:
        return f'For batches of {self._batch}, memory="{self._budget // MiB}MiB" is enough.'

    def as_json(self) -> dict[str, Any]:
        return {
            "sets": [
                {"name": s.opened.name, "format": s.opened.format, "records": len(s.records)}
                | {"info": s.records.read_info, "classes": s.class_counts()}
                for s in self.surveys
            ],
            "errors": self.errors,
            "warnings": self.warnings,
            "counts": {kind: len(found) for kind, found in self.by_kind.items()},
            "findings": [
                {
                    "kind": kind,
                    "severity": severity(kind),
                    "file": f.file,
                    "line": f.line or None,
                    "text": f.text,
                }
                for kind, found in self.by_kind.items()
                for f in found
            ],
            "suggested_memory": self._budget,
            "seconds": self.seconds,
        }

    def lines(self, each: int) -> Iterator[str]:
        """At most `each` findings of a kind."""
        yield from (printable(f"{survey.opened.name}: {describe(survey)}") for survey in self.surveys)
        for kind, found in self.by_kind.items():
            yield f"\n{severity(kind)}: {kind} ({len(found):,}): {KINDS[kind]}"
            yield from (f"  {wording(finding)}" for finding in found[:each])
            if len(found) > each:
                yield f"  ... and {len(found) - each:,} more; --show or --json lists them"
        yield f"\n{self.verdict}. {self.advice}"


def severity(kind: str) -> str:
    return "error" if kind in ERRORS else "warning"


def wording(finding: Finding) -> str:
    """With paths as short as the working directory allows."""
    text = printable(finding.text) if not finding.line and finding.file in finding.text else str(finding)
    return re.sub(f"(?<![^ (]){re.escape(printable(os.path.join(os.getcwd(), '')))}", "", text)


def describe(survey: Survey) -> str:
    info = survey.records.read_info
    parts = [survey.opened.format, counted(len(survey.records), "clip" if survey.is_speech else "image")]
    parts += [counted(info["boxes"], "box", "es")] if "boxes" in info else []
    first = survey.records[0] if len(survey.records) else {}
    parts += ["masks"] * ("mask" in first or "masks" in first) + ["key points"] * ("keypoints" in first)
    parts += [f"{info['seconds'] / 60:,.1f} minutes"] if "seconds" in info else []
    parts += [counted(len(counts), "class", "es")] if (counts := survey.class_counts()) else []
    return ", ".join(parts)


def counted(count: int, noun: str, ending: str = "s") -> str:
    return f"{count:,} {noun}{ending * (count != 1)}"
