"""Classification sets: a list of paths and labels, or a folder for each class."""

from __future__ import annotations

import os
from collections.abc import Iterator

from headrace.core.errors import log, printable
from headrace.plan.pipeline import Pipeline
from headrace.sources.labelled_paths import IMAGE_SUFFIXES, labelled_paths
from headrace.sources.records import ImageRecords
from headrace.sources.text import line_error

StrPath = str | os.PathLike[str]

# What archivers and file managers leave behind, besides names that start with a dot.
_LITTER = frozenset({"__MACOSX", "__pycache__", "Thumbs.db", "desktop.ini"})


def image_list(file: StrPath, root: StrPath | None = None, *, encoding: str | None = None) -> Pipeline:
    """Records {"path", "label"} from lines of a path and an integer label.

    Relative paths start at `root`, by default the list's folder. A list of paths alone has no labels.
    """
    file = os.fspath(file)
    if os.path.isdir(file):
        raise IsADirectoryError(f"{printable(file)} is a folder, not a list: use hr.sources.image_folder")
    records = ImageRecords(os.path.abspath(os.path.dirname(file) if root is None else root), file)
    named_like_images = None
    for number, path, label in labelled_paths(file, encoding):
        records.paths.append(path.replace("\\", "/"))
        if named_like_images is None:
            named_like_images = path.lower().endswith(IMAGE_SUFFIXES)
        # A spreadsheet's "Total" row must not become a record.
        if named_like_images and "." not in path and not os.path.exists(records.path_of(len(records) - 1)):
            raise line_error(file, number, "an image's path", path)
        records.lines.append(number)
        if label is not None:
            records.labels.append(label)
    if not records:
        raise ValueError(f"{printable(file)} lists no images: expected lines of a path and an integer label")
    return Pipeline(records)


def image_folder(folder: StrPath, root: StrPath | None = None) -> Pipeline:
    """Records {"path", "label"} from a folder with one subfolder for each class.

    Labels follow the sorted names, which are in `.classes`. A flat folder has no labels.
    A relative `folder` starts at `root`, by default the working directory.
    """
    folder = os.path.abspath(os.path.join(root or "", folder))
    if os.path.isfile(folder):
        raise NotADirectoryError(f"{printable(folder)} is a file, not a folder: use hr.sources.image_list")
    records, others = ImageRecords(folder), _Others()
    loose, classes = _listing(folder, "", others)
    for label, name in enumerate(classes):
        for path in _images_under(folder, name, others, (os.path.realpath(folder),)):
            records.paths.append(path)
            records.labels.append(label)
    if records and loose:
        raise ValueError(
            f"{printable(folder)} has class folders, but also {len(loose)} image(s) in no class, such as "
            f"{printable(loose[0])}. Move them into a class or away, or write a list for image_list."
        )
    records.classes = tuple(classes) if records else ()
    for path in loose:
        records.paths.append(path)
    if not records:
        raise ValueError(f"{printable(folder)} holds no images: no name ends in {', '.join(IMAGE_SUFFIXES)}")
    if others.count:
        log.warning(
            "headrace: left out %d file(s) in %s that are not named like images, such as %s",
            *(others.count, printable(folder), printable(others.first)),
        )
    return Pipeline(records)


class _Others:
    count = 0
    first = ""


def _listing(top: str, relative: str, others: _Others) -> tuple[list[str], list[str]]:
    """The images and the subfolders, sorted and relative to `top`."""
    images, folders = [], []
    with os.scandir(os.path.join(top, relative)) as entries:
        for entry in entries:
            path = os.path.join(relative, entry.name)
            if entry.name.startswith(".") or entry.name in _LITTER:
                continue
            if entry.is_dir():
                folders.append(path)
            elif entry.name.lower().endswith(IMAGE_SUFFIXES):
                images.append(path)
            else:
                others.count, others.first = others.count + 1, others.first or path
    return sorted(images), sorted(folders)


def _images_under(top: str, relative: str, others: _Others, ancestors: tuple[str, ...]) -> Iterator[str]:
    real = os.path.realpath(os.path.join(top, relative))
    if real in ancestors:
        raise ValueError(f"{printable(os.path.join(top, relative))} links back to a folder that contains it")
    images, folders = _listing(top, relative, others)
    yield from images
    for folder in folders:
        yield from _images_under(top, folder, others, (*ancestors, real))
