"""For `channels="keep"`: an image's own bands, at their own precision."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from headrace.vision.decode.files import Encoded, ImageError
from headrace.vision.decode.pillow import PillowImage

_TIFF_STARTS = b"II*\0", b"MM\0*", b"II+\0", b"MM\0+"


class Bands:
    """Through Pillow."""

    def __init__(self, image: PillowImage) -> None:
        self.file, self._image = image.file, image
        self.height, self.width, self.orientation = image.height, image.width, image.orientation
        self.pixel, self.turned = image.pixel, image.turned

    def unseen_bytes(self) -> int:
        return self._image.unseen_bytes() + 3 * self.height * self.width * self.pixel.itemsize

    def read(self) -> NDArray[Any]:
        return self._image.values(as_colours=True)


class TiffBands:
    """Through tifffile, where Pillow would lose a band or some bits. Pages of one size count as bands."""

    def __init__(self, file: Encoded) -> None:
        try:
            import tifffile
        except ModuleNotFoundError:
            raise ModuleNotFoundError(
                f"{file.name} is a TIFF that Pillow cannot read whole: pip install tifffile imagecodecs"
            ) from None
        self.file = file
        try:
            series = tifffile.TiffFile(file.as_file()).series
            self._series = [one for one in series if one.shape == series[0].shape]
            self._axes = [series[0].axes.index(name) for name in "YX"]
            self.orientation = int(series[0].keyframe.tags.valueof("Orientation", 1))
        except Exception as error:
            raise self._damaged(error) from error
        self.height, self.width = (series[0].shape[axis] for axis in self._axes)
        count = len(self._series) * series[0].size // (self.height * self.width)
        self.pixel = np.dtype((np.dtype(series[0].dtype).newbyteorder("="), (count,)))

    def unseen_bytes(self) -> int:
        return int(self.file.size + 3 * self.height * self.width * self.pixel.itemsize)

    def read(self) -> NDArray[Any]:
        try:
            parts = [np.moveaxis(one.asarray(maxworkers=1), self._axes, (0, 1)) for one in self._series]
        except MemoryError:
            raise
        except Exception as error:
            raise self._damaged(error) from error
        return np.concatenate([part.reshape(self.height, self.width, -1) for part in parts], 2)

    def _damaged(self, error: Exception) -> ImageError:
        self.file.raise_storage_failure()
        return self.file.error(f"is cut off, damaged or unsupported ({error})")


def open_bands(file: Encoded) -> Bands | TiffBands:
    if not file.data.startswith(_TIFF_STARTS):
        return Bands(PillowImage(file))
    try:
        image = PillowImage(file)
        if not image.has_more_bands():
            return Bands(image)
    except ImageError:
        pass
    return TiffBands(file)
