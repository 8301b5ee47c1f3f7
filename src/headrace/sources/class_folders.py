"""Classification sets with a folder for each class."""

from __future__ import annotations

import os

from headrace.core.errors import printable
from headrace.io import paths
from headrace.parsing.findings import bad_input, warn
from headrace.parsing.table import IMAGE_SUFFIXES
from headrace.pipeline import Pipeline
from headrace.sources.folders import Listing
from headrace.sources.labels import Classes, Labels, class_names
from headrace.sources.records import ImageRecords, StrPath
from headrace.sources.splits import folder_of_split, number_as_in_training, splits_among


@paths.remembering()
def image_folder(
    folder: StrPath,
    root: StrPath | None = None,
    *,
    split: str | None = None,
    classes: Classes = None,
    encoding: str | None = None,
) -> Pipeline:
    """Records {"path", "label"} from a folder with one subfolder for each class. A flat one has no labels.

    Labels follow `classes`, or else the training folder beside this one, or else the sorted names.
    `split` picks one of the folders of a set that has several, such as train and val.
    A relative `folder` starts at `root`, by default the working directory. `encoding` is the class file's.
    """
    folder = paths.abspath(paths.join(os.fspath(root or ""), os.fspath(folder)))
    if not paths.isdir(folder) and paths.isfile(folder):
        raise NotADirectoryError(f"{printable(folder)} is a file, not a folder: use hr.sources.image_list")
    given = class_names(classes, encoding=encoding)
    if split is not None:
        folder = _folder_of_split(folder, split)
    listing = Listing(folder, IMAGE_SUFFIXES)
    if (splits := splits_in(listing)) and not (classes is not None and set(splits) <= set(given or splits)):
        advice = f"Pass split={splits[0]!r}, or classes=() if they are classes."
        raise bad_input(folder, 0, f"has a folder for each split ({', '.join(splits)}). {advice}")
    records = _read(folder, listing, given)
    if classes is None:
        records.classes = number_as_in_training(folder, records.classes, records.labels, _classes_in)
    if listing.others:
        warn(
            f"left out {listing.others} file(s) in {folder} that are not named like images, "
            f"such as {listing.first_other}"
        )
    return Pipeline(records)


def splits_in(listing: Listing) -> list[str]:
    """The folders at its top, if they are the splits of one set and not its classes."""
    names = listing.folders()
    if not any(splits_among([name]) for name in names):
        return []
    names = [name for name in names if listing.has_files(name)]
    is_one_class = len(names) == 1 and not any(
        "/" in path[len(names[0]) + 1 :] for path in listing.walk(names[0])
    )
    return [] if is_one_class else splits_among(names)


def _folder_of_split(folder: str, split: str) -> str:
    name = paths.basename(folder := folder_of_split(folder, split))
    # Unpacking an archive often doubles its folder.
    return paths.join(folder, name) if splits_in(Listing(folder, IMAGE_SUFFIXES)) == [name] else folder


def _classes_in(folder: str) -> list[str]:
    names = Listing(folder, IMAGE_SUFFIXES).folders()
    return _classes_in(paths.join(folder, names[0])) if names == [paths.basename(folder)] else names


def _read(folder: str, listing: Listing, given: tuple[str, ...]) -> ImageRecords:
    records, (loose, names) = ImageRecords(folder), listing.entries()
    labels = Labels(False, given or tuple(names))
    for name in names:
        for path in listing.walk(name):
            records.add_path(path)
            records.labels.append(labels.number_of(name, folder, 0, name, "a class"))
    if records and loose:
        raise ValueError(
            f"{printable(folder)} has class folders, but also {len(loose)} image(s) in no class, such as "
            f"{printable(loose[0])}. Move them into a class or away, or write a list for image_list."
        )
    records.classes = given or (tuple(names) if records else ())
    for path in loose:
        records.add_path(path)
    if not records:
        raise ValueError(f"{printable(folder)} holds no images: no name ends in {', '.join(IMAGE_SUFFIXES)}")
    return records
