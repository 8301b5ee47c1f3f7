"""A YOLO set's YAML file."""

from __future__ import annotations

import os

from headrace.files import paths
from headrace.sources.folders import Listing, folder_of
from headrace.sources.guesses import first_found
from headrace.sources.records import StrPath
from headrace.text.findings import bad_input
from headrace.text.reader import read_text


def config_in(path: str) -> str | None:
    if not paths.isdir(path):
        return path if paths.has_suffix(path, (".yaml", ".yml")) else None
    found = Listing(path, (".yaml", ".yml")).entries()[0]
    if len(found) > 1:
        raise bad_input(path, 0, f"has several YAML files ({', '.join(found)}): pass the one that is meant")
    return paths.join(path, found[0]) if found else None


class Config:
    def __init__(self, file: str, encoding: str | None) -> None:
        import yaml

        try:
            # The base loader makes only text, so a class called "no" or "007" keeps its name.
            config = yaml.load(read_text(file, encoding, 1 << 22), yaml.BaseLoader)
        except (yaml.YAMLError, RecursionError) as error:
            line = getattr(getattr(error, "problem_mark", None), "line", -1) + 1
            raise bad_input(file, line, f"is no YAML: {getattr(error, 'problem', error)}") from None
        self.file = file
        self._config = config = config if isinstance(config, dict) else {}
        self.splits = [
            key for key in ("train", "val", "test") if config.get(key) not in (None, "", "null", "~")
        ]
        self.kpt_shape = config.get("kpt_shape") or None
        names = config.get("names") or []
        if isinstance(names, dict):
            names = [names.get(str(label)) for label in range(len(names))]
        if not isinstance(names, list) or not all(isinstance(name, str) for name in names):
            raise bad_input(file, 0, "expected 'names' as a list, or numbered from 0 without gaps")
        self.names: tuple[str, ...] = tuple(names)

    def places(self, split: str, root: StrPath | None) -> list[str]:
        """The folders and lists of a split."""
        if not (entries := self._config.get(split)):
            raise bad_input(self.file, 0, f"has no split {split!r}, but {self.splits or 'none at all'}")
        entries, path = entries if isinstance(entries, list) else [entries], self._config.get("path", "")
        if not all(isinstance(entry, str) for entry in (*entries, path)):
            raise bad_input(self.file, 0, f"expected paths for 'path' and {split!r}")
        own = folder_of(self.file)
        starts = [os.fspath(root)] if root else [paths.join(own, path.replace("\\", "/")), own]
        places = []
        for entry in (entry.replace("\\", "/") for entry in entries):
            # Some exporters put a "../" too many.
            tried = [
                paths.join(start, name) for name in (entry, entry.removeprefix("../")) for start in starts
            ]
            if not (place := first_found(tried, paths.exists)):
                problem = f"{split!r} is {tried[0]}, which does not exist. Pass root= if it moved."
                raise bad_input(self.file, 0, problem)
            places.append(place)
        return places
