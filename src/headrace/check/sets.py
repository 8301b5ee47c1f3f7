"""Opens a set, or each of its splits, with its faults collected."""

from __future__ import annotations

import inspect
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, cast

from headrace import sources
from headrace.check.formats import FORMATS, format_of
from headrace.check.table_records import TableRecords
from headrace.core.errors import without_credentials
from headrace.io import paths
from headrace.parsing.findings import BadInput, Finding, bad_input, collecting
from headrace.parsing.table import IMAGE_SUFFIXES
from headrace.pipeline import Pipeline, node_of, sources_of
from headrace.plan.stream import Stream, origin_of
from headrace.sources.class_folders import splits_in
from headrace.sources.detection.layout import ANNOTATIONS, subfolder
from headrace.sources.detection.voc_masks import has_no_boxes
from headrace.sources.detection.yolo_config import Config, config_in
from headrace.sources.folders import Listing
from headrace.sources.records import Records
from headrace.sources.splits import splits_among
from headrace.sources.tables.parquet import names_parquet

_SPLITS_LIE_IN = {"voc": ANNOTATIONS, "yolo": ("images",), "audio_manifest": ()}


@dataclass
class OpenedSet:
    name: str
    format: str
    pipeline: Pipeline | Stream
    records: Records
    findings: list[Finding]
    files_read: set[str]
    options: Mapping[str, Any]

    @property
    def encoding(self) -> str | None:
        return self.options.get("encoding")


@paths.remembering()
def open_sets(
    path: str, format: str | None, options: Mapping[str, Any], splits: Sequence[str]
) -> list[OpenedSet]:
    """One for each of `splits`, which by default are all that the set has."""
    if format == "parquet" or (not format and names_parquet(path)):
        return _open_tables(path, options, splits)
    if not paths.exists(path):
        raise bad_input(path, 0, "there is no such file or folder")
    format = format or format_of(path, options.get("encoding"))
    if format not in FORMATS:
        raise ValueError(f"--format must be one of {', '.join(FORMATS)}, not {format!r}")
    if format == "voc" and paths.isdir(path) and _is_only_for_masks(paths.abspath(path)):
        options = {"masks": True, **options}
    present, missing = (
        (list(splits), []) if splits or "split" in options else _splits_of(path, format, options)
    )
    parts = [{"split": split} for split in present] or [{}]
    sets = [_open(path, format, {**options, **part}) for part in parts]
    sets[0].findings += missing
    return sets


def _open_tables(path: str, options: Mapping[str, Any], splits: Sequence[str]) -> list[OpenedSet]:
    if splits or (unknown := set(options) - {"columns", "media", "root"}):
        what = "--split: name a split's files, as in 'train-*.parquet'" if splits else min(unknown)
        raise bad_input(path, 0, f"is read by parquet, which takes columns, media and root but no {what}")
    columns = options["columns"].split(",") if "columns" in options else None
    stream = sources.parquet(path, **{**options, "columns": columns})
    name = without_credentials(path)
    records = TableRecords(name, cast(Any, origin_of(stream)))
    return [OpenedSet(name, "parquet", stream, records, [], set(records.files()), options)]


def _is_only_for_masks(folder: str) -> bool:
    """Whether a VOC folder has no boxes, or no image sets but those for segmentation."""
    main, segmentation = (paths.join(folder, "ImageSets", name) for name in ("Main", "Segmentation"))
    return paths.can_list(folder) and (
        has_no_boxes(folder) or (paths.isdir(segmentation) and not paths.isdir(main))
    )


def _splits_of(path: str, format: str, options: Mapping[str, Any]) -> tuple[list[str], list[Finding]]:
    """With a finding for each that a YAML file names in vain."""
    encoding = options.get("encoding")
    if format == "yolo" and (file := config_in(path, encoding)):
        config, present, missing = Config(file, encoding), [], []
        for split in config.splits:
            try:
                config.places(split, options.get("root"))
                present.append(split)
            except BadInput as error:
                missing.append(replace(error.finding, kind="missing split"))
        return present, missing
    if not (paths.can_list(path) and paths.isdir(path)):
        return [], []
    if format == "image_folder":
        listing = Listing(path, IMAGE_SUFFIXES)
        found = [] if options.get("classes") == () else splits_in(listing)
        others = [
            name for name in listing.folders() if found and name not in found and listing.has_files(name)
        ]
        return found + others, []
    if format not in _SPLITS_LIE_IN:
        return [], []
    found = splits_among(Listing(subfolder(path, _SPLITS_LIE_IN[format]), ()).entries()[1])
    return found if len(found) > 1 else [], []


def _open(path: str, format: str, options: Mapping[str, Any]) -> OpenedSet:
    source = getattr(sources, format)
    known = list(inspect.signature(source).parameters)[1:]
    if unknown := [name for name in options if name not in known]:
        raise bad_input(path, 0, f"is read by {format}, which takes {', '.join(known)} but no {unknown[0]}")
    with collecting() as collected:
        try:
            pipeline = source(path, **options)
        except ValueError as error:
            if not collected.findings:
                raise
            raise ValueError(
                f"{error}\nRead as {format}, its first fault is {collected.findings[0]}"
            ) from None
    name = without_credentials(f"{path} ({options['split']})" if "split" in options else path)
    (records,) = sources_of(node_of(pipeline))
    # Whatever the files have is checked, unless an option says otherwise.
    if unread := sorted(getattr(records, "offers", set()) & set(known) - set(options)):
        del pipeline, records
        return _open(path, format, {**options, **dict.fromkeys(unread, True)})
    return OpenedSet(name, format, pipeline, records, collected.findings, collected.files_read, options)
