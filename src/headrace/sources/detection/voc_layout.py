"""Where a VOC set keeps its XML files and its images."""

from __future__ import annotations

from typing import NamedTuple

from headrace.core.errors import printable
from headrace.io import paths
from headrace.parsing.findings import bad_input
from headrace.parsing.table import IMAGE_SUFFIXES
from headrace.sources.detection import voc_unlisted as unlisted
from headrace.sources.detection.layout import (
    ANNOTATIONS,
    IMAGES,
    counterpart,
    holds,
    subfolder,
)
from headrace.sources.folders import Listing, folders_above
from headrace.sources.guesses import first_found
from headrace.sources.splits import require_one_split, split_folder, split_named


class Layout(NamedTuple):
    folder: str
    annotations: str
    # Relative to `annotations`.
    files: list[str]
    # None where the folder has yet to be found.
    images: str | None = None
    image_set: str | None = None


def segmentation_set(folder: str, split: str) -> str | None:
    """The file of that name in ImageSets/Segmentation."""
    sets = paths.join(folder, "ImageSets", "Segmentation")
    if paths.can_list(sets) and paths.isdir(sets):
        names = [file[:-4] for file in Listing(sets, [".txt"]).entries()[0]]
        split = split if split in names else split_named(split, names) or split
    paths.fetch_ahead([file := paths.join(sets, f"{split}.txt")], guessed=True)
    return file if paths.isfile(file) else None


def of_folder(path: str, split: str | None, encoding: str | None, has_root: bool = False) -> Layout:
    folder = paths.abspath(path)
    if split is not None:
        return _of_split(path, split, encoding, has_root)
    annotations, images = subfolder(folder, ANNOTATIONS), None
    if annotations == folder == subfolder(folder, IMAGES) and not has_root:
        if not holds(folder, IMAGE_SUFFIXES):
            folder, images = counterpart(folder, IMAGES) or (folder, None)
        elif not holds(folder, [".xml"]) and (found := counterpart(folder, ANNOTATIONS)):
            images, (folder, annotations) = folder, found
    if annotations != folder or not Listing(folder, [".xml"]).entries()[0]:
        require_one_split(annotations)
    return Layout(folder, annotations, _files_in(folder, annotations), images)


def of_image_set(file: str, folders: list[str], encoding: str | None) -> Layout:
    """One of `folders` is the set's."""
    if not paths.can_list(file):
        folder, annotations = unlisted.find_annotations(folders, file, encoding)
        return Layout(folder, annotations, unlisted.files_of(annotations, file, encoding), None, file)
    try:
        folder = first_found(folders, lambda f: subfolder(f, ["annotations"]) != f) or folders[0]
    except PermissionError:
        if not Listing(folder := folders[0], [".xml"]).entries()[0]:
            raise
    annotations = subfolder(folder, ANNOTATIONS)
    return Layout(folder, annotations, _files_in(folder, annotations), None, file)


def _of_split(path: str, split: str, encoding: str | None, has_root: bool) -> Layout:
    """An image set, or else a folder of that name."""
    folder, sets = paths.abspath(path), paths.join(path, "ImageSets", "Main")
    paths.fetch_ahead([file := paths.join(sets, f"{split}.txt")])
    if paths.isfile(file):
        return of_image_set(file, [folder], encoding)
    problem = f"{printable(sets)} has no image set {split!r}"
    if not paths.can_list(sets):
        raise FileNotFoundError(problem)
    names = [file[:-4] for file in Listing(sets, [".txt"]).entries()[0]] if paths.isdir(sets) else []
    if name := split_named(split, names := [name for name in names if "_" not in name]):
        return _of_split(path, name, encoding, has_root)
    if found := split_folder(subfolder(folder, ANNOTATIONS), split) or split_folder(folder, split):
        return of_folder(found, None, encoding, has_root)
    if paths.basename(folder).lower() in (*IMAGES, *ANNOTATIONS) and paths.isdir(
        paths.join(folders_above(folder, 1)[0], "ImageSets")
    ):
        return _of_split(paths.dirname(folder), split, encoding, has_root)
    raise FileNotFoundError(f"{problem}, but {names or 'none at all'}, and no folder is named so")


def _files_in(folder: str, annotations: str) -> list[str]:
    if annotations != folder:
        return list(Listing(annotations, [".xml"]).walk())
    files, folders = Listing(folder, [".xml"]).entries()
    if not files:
        inside = f" It holds {', '.join(folders[:5])}: is it one of these?" if folders else ""
        raise bad_input(folder, 0, f"has no Annotations folder and no XML files.{inside}")
    return files
