"""Sets that keep their images and their annotations in folders side by side."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence

from headrace.io import paths
from headrace.sources.folders import Listing

IMAGES = ("jpegimages", "images")
ANNOTATIONS = ("annotations", "xmls", "labels")


def subfolder(folder: str, names: Sequence[str]) -> str:
    """The first that it has, in any case, or else itself."""
    present = {name.lower(): name for name, is_folder in paths.entries(folder) if is_folder}
    return next((paths.join(folder, present[name]) for name in names if name in present), folder)


def holds(folder: str, suffixes: Sequence[str]) -> bool:
    return any(Listing(folder, suffixes).walk())


def counterpart(folder: str, names: Sequence[str]) -> tuple[str, str] | None:
    """The set's own folder, and the one of `names` that goes with `folder`: images/val for labels/val."""
    above = paths.dirname(folder)
    with contextlib.suppress(PermissionError):
        if (found := subfolder(above, names)) not in (above, folder):
            return above, found
        if paths.basename(above).lower() in (*IMAGES, *ANNOTATIONS):
            top = paths.dirname(above)
            if (found := subfolder(top, names)) not in (top, above):
                own = paths.join(found, paths.basename(folder))
                # The images of all splits may share a folder. Annotations that do would not be this split's.
                return (top, own) if paths.isdir(own) else (top, found) if names is IMAGES else None
    return None
