"""A VOC set on storage that lists no folders, where the image sets have to say what there is."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from functools import partial

from headrace.io import paths
from headrace.parsing.findings import bad_input
from headrace.parsing.reader import read_lines
from headrace.sources.guesses import first_holding, first_of_each

_ANNOTATIONS = ("Annotations", "annotations", "xmls", "labels")
_IMAGES = ("JPEGImages", "images", "Images")
_USUAL_SETS = ("trainval.txt", "train.txt", "val.txt", "test.txt")
_SUFFIXES = (".jpg", ".png", ".jpeg", ".JPG", ".PNG", ".JPEG", ".bmp", ".webp", ".tif", ".tiff")
_TRIED = 4


def stems_in(image_set: str, encoding: str | None) -> Iterator[tuple[int, tuple[str, ...]]]:
    """What each line may stand for, the line as it is first."""
    for number, line in read_lines(image_set, encoding):
        name = line.strip(',;"').replace("\\", "/")
        if name and not name.startswith("# "):
            # The sets for single classes add a flag, and some people keep the image's suffix.
            yield number, tuple(dict.fromkeys((name, name.rsplit(None, 1)[0], os.path.splitext(name)[0])))


def find_annotations(folders: Sequence[str], image_set: str, encoding: str | None) -> tuple[str, str]:
    """The one of `folders` that is the set's, and its folder of XML files."""
    owners = {paths.join(folder, name): folder for folder in folders for name in _ANNOTATIONS}
    owners[folders[0]] = folders[0]
    rows = [stems for _, stems in stems_in(image_set, encoding)]
    some = [f"{stem}.xml" for stems in rows[:: len(rows) // _TRIED + 1] for stem in stems]
    if not (found := first_holding(list(owners), some)):
        raise bad_input(
            image_set, 0, f"names no XML file that is in {paths.join(folders[-1], 'Annotations')}"
        )
    return owners[found], found


def files_of(annotations: str, image_set: str, encoding: str | None) -> list[str]:
    """Those of its XML files that exist, relative to `annotations`."""
    rows = [
        {paths.join(annotations, f"{stem}.xml"): f"{stem}.xml" for stem in stems}
        for _, stems in stems_in(image_set, encoding)
    ]
    found = first_of_each(list(map(list, rows)), partial(paths.fetch_ahead, guessed=True))
    return [row[file] for row, file in zip(rows, found, strict=True) if file]


def files_of_usual_sets(annotations: str, image_set: str, encoding: str | None) -> list[str]:
    """The nearest thing to all XML files."""
    sets = [paths.join(paths.dirname(image_set), name) for name in _USUAL_SETS]
    paths.fetch_ahead(sets)
    return [file for one in filter(paths.isfile, sets) for file in files_of(annotations, one, encoding)]


def find_images(folder: str, stems: Sequence[str]) -> str:
    folders = [*(paths.join(folder, name) for name in _IMAGES), folder]
    some = [stem + suffix for suffix in _SUFFIXES for stem in stems[:: len(stems) // _TRIED + 1]]
    return first_holding(folders, some) or folders[0]


def images_of(folder: str, stems: Sequence[str]) -> dict[str, str]:
    """The name of each image that is called like its XML file."""

    def search(stems: Sequence[str], suffixes: Sequence[str]) -> dict[str, str]:
        guesses = [[paths.join(folder, stem + suffix) for suffix in suffixes] for stem in stems]
        found = zip(stems, first_of_each(guesses, paths.look_ahead), strict=True)
        return {stem: paths.basename(file) for stem, file in found if file}

    # Most sets have one suffix, so a few images spare the others the wrong guesses.
    seen = [os.path.splitext(name)[1] for name in search(stems[:_TRIED], _SUFFIXES).values()]
    return search(stems, list(dict.fromkeys([*seen, *_SUFFIXES])))
