"""A YOLO set's YAML file."""

from __future__ import annotations

import os
import re
from typing import Any

from headrace.io import paths
from headrace.io.urls import is_url
from headrace.parsing.findings import BadInput, bad_input
from headrace.parsing.reader import read_text
from headrace.sources.folders import Listing, folder_of
from headrace.sources.guesses import first_found
from headrace.sources.records import StrPath
from headrace.sources.splits import split_named

_SPLITS = ("train", "val", "valid", "validation", "test")
_NOTHING = ("", "null", "~", "true", "false")


def config_in(path: str, encoding: str | None = None) -> str | None:
    if not paths.isdir(path):
        return path if paths.has_suffix(path, (".yaml", ".yml")) else None
    found = [
        n for n in Listing(path, (".yaml", ".yml")).entries()[0] if is_config(paths.join(path, n), encoding)
    ]
    if len(found) > 1:
        raise bad_input(path, 0, f"has several YAML files ({', '.join(found)}): pass the one that is meant")
    return paths.join(path, found[0]) if found else None


def is_config(file: str, encoding: str | None = None) -> bool:
    """Whether it speaks of classes or splits, as a conda environment or a model's settings do not."""
    try:
        content = _content_of(file, encoding)
    except BadInput:
        with paths.open_binary(file) as raw:  # a set's own file is to be reported as broken
            return bool(re.search(rb"\b(names|train|val)\s*:", raw.read(1 << 16).replace(b"\0", b"")))
    return "names" in content or bool(_splits_in(content)) or paths.basename(file) == "data.yaml"


def _content_of(file: str, encoding: str | None) -> dict[str, Any]:
    import yaml

    try:
        # The base loader makes only text, so a class called "no" or "007" keeps its name.
        content = yaml.load(read_text(file, encoding, 1 << 22), yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError) as error:
        line = getattr(getattr(error, "problem_mark", None), "line", -1) + 1
        raise bad_input(file, line, f"is no YAML: {getattr(error, 'problem', error)}") from None
    return content if isinstance(content, dict) else {}


def _splits_in(content: dict[str, Any]) -> list[str]:
    stated = (key for key in _SPLITS if isinstance(content.get(key), (str, list)))
    return [key for key in stated if str(content[key]).lower() not in _NOTHING]


class Config:
    def __init__(self, file: str, encoding: str | None) -> None:
        self.file = file
        self._config = config = _content_of(file, encoding)
        self.splits = _splits_in(config)
        self.kpt_shape = config.get("kpt_shape") or None
        self.flip_idx = config.get("flip_idx") or None
        self.kpt_names = config.get("kpt_names")
        names = config.get("names") or []
        if isinstance(names, dict):
            names = [names.get(str(label)) for label in range(len(names))]
        if not isinstance(names, list) or not all(isinstance(name, str) for name in names):
            raise bad_input(file, 0, "expected 'names' as a list, or numbered from 0 without gaps")
        self.names: tuple[str, ...] = tuple(names)

    def places(self, split: str, root: StrPath | None) -> list[str]:
        """The folders and lists of a split."""
        if not (
            entries := self._config.get(split) or self._config.get(split_named(split, self.splits) or "")
        ):
            raise bad_input(self.file, 0, f"has no split {split!r}, but {self.splits or 'none at all'}")
        entries, path = entries if isinstance(entries, list) else [entries], self._config.get("path", "")
        if not all(isinstance(entry, str) for entry in (*entries, path)):
            raise bad_input(self.file, 0, f"expected paths for 'path' and {split!r}")
        own = folder_of(self.file)
        starts = [os.fspath(root)] if root else [paths.join(own, path.replace("\\", "/")), own]
        places = []
        for entry in (entry.replace("\\", "/") for entry in entries):
            names = [entry, entry.removeprefix("../")]
            # Roboflow puts a "../" too many, which may lead into another download.
            if "roboflow" in self._config and not root:
                names.reverse()
            tried = [paths.join(start, name) for name in names for start in starts]
            tried += [paths.join(starts[-1], end) for end in self._ends_of(entry)]
            if not (place := first_found(tried, paths.exists)):
                problem = f"{split!r} is {tried[0]}, which does not exist. Pass root= if it moved."
                raise bad_input(self.file, 0, problem)
            places.append(place)
        return places

    def _ends_of(self, entry: str) -> list[str]:
        """What is left without the folders where the set once lay, as long as it is no other entry's end."""
        stated = (self._config[split] for split in self.splits)
        entries = {
            str(one).replace("\\", "/")
            for some in stated
            for one in ([some] if isinstance(some, str) else some)
        }
        others = ["/" + other.rstrip("/") for other in entries - {entry}]
        parts = [] if is_url(entry) else entry.rstrip("/").split("/")
        ends = ("/".join(parts[start:]) for start in range(1, len(parts)))
        # A bare "images" may hold all splits.
        return [end for end in ends if end != "images" and not any(o.endswith(f"/{end}") for o in others)]
