"""Decodes one record in full, in a loader's worker, and says what it found."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from headrace.core.errors import BudgetError, printable
from headrace.io import paths
from headrace.io.urls import is_url
from headrace.vision.decode.decoder import UnknownDepth


@dataclass
class Facts:
    """`measures` are an image's height and width, or a clip's samples and rate. 0 if it cannot be read."""

    measures: tuple[int, int] = (0, 0)
    digest: int = 0
    # What decoding it takes.
    scratch: int = 0
    problems: list[tuple[str, str]] = field(default_factory=list)
    # Those of one box, with its number between the kind and the text.
    box_problems: list[tuple[str, int, str]] = field(default_factory=list)
    # The class ids in its mask.
    ids: list[int] = field(default_factory=list)
    # For records that cannot be looked up again.
    path: str = ""
    label: Any = None


Probe = Callable[[Mapping[str, Any], Facts], None]


def examine(probe: Probe, record: Mapping[str, Any]) -> Facts:
    path = record["path"]
    facts = Facts(path=path, label=record.get("label", record.get("text")))
    try:
        # A URL's first request tells.
        if record.get("bytes") is None and not is_url(path) and not os.path.isfile(path):
            raise FileNotFoundError
        probe(record, facts)
    except (FileNotFoundError, IsADirectoryError):
        facts.problems.append(("missing file", f"there is no file {path}"))
    except UnknownDepth as error:
        raise ValueError(f"{error} To this command, pass --bits.") from None
    except BudgetError as error:
        problem = f"{printable(path)} needs a larger budget to be checked: pass --memory. ({error})"
        raise BudgetError(problem) from None
    except (OSError, ValueError) as error:
        if record.get("bytes") is None and paths.is_storage_fault(path, error):
            raise
        facts.problems.append(("unreadable file", str(error)))
    return facts
