"""Files of class ids. Only the header is read until there is memory for the rest."""

from __future__ import annotations

from contextlib import closing
from typing import Any

from numpy.typing import NDArray

from headrace.core.errors import printable
from headrace.io import watching
from headrace.vision.decode.files import Encoded
from headrace.vision.decode.formats import header_of
from headrace.vision.decode.pillow import PillowImage
from headrace.vision.render.geometry import View


class MaskFile:
    def __init__(self, path: str, data: bytes | None = None) -> None:
        if data is None:
            watching.opens(path)
        with closing(Encoded(path, data)) as file:
            image = PillowImage(file)
        self._path, self._data = path, bytes(file.data) if len(file.data) == file.size else None
        header, self.name = header_of(image), printable(path)
        self.shape, self.is_upright = header.upright, header.orientation != 1
        copies = 3 * (1 if image.mode == "P" else image.pixel.itemsize)
        self.reading_bytes = image.unseen_bytes() + copies * image.height * image.width

    def read(self) -> NDArray[Any]:
        """Upright."""
        with closing(Encoded(self._path, self._data)) as file:
            image = PillowImage(file)
            ids = image.values(as_colours=False)
        if ids.shape[2] > 2 and (ids[..., 1:3] != ids[..., :1]).any():
            raise file.error("has colours, but a mask holds class ids. Save it as a grey or palette image.")
        view = View.of(image.height, image.width, image.orientation)
        ids = ids[..., 0].T if view.transposed else ids[..., 0]
        return ids[:: -1 if view.y.flipped else 1, :: -1 if view.x.flipped else 1]
