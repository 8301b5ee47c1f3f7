"""A Pillow image whose pixels are made when something first asks for them."""

from __future__ import annotations

from typing import Any

from PIL import Image


class LazyImage(Image.Image):
    """It is RGB. From that first use on it is an ordinary image, in type too."""

    def __init__(self, size: tuple[int, int], info: dict[Any, Any]) -> None:
        super().__init__()
        self._mode, self._size, self.info = "RGB", size, dict(info)

    def make(self) -> Image.Image:
        raise NotImplementedError

    def materialise(self) -> None:
        pixels, info = self.make().im, self.info
        ordinary = Image.Image()._new(pixels)
        self.__dict__ = {n: v for n, v in vars(self).items() if n[0] != "_"} | vars(ordinary) | {"info": info}
        self.__class__ = Image.Image  # type: ignore[assignment]

    @property
    def im(self) -> Any:
        self.materialise()
        return self.im

    @im.setter
    def im(self, pixels: Any) -> None:
        self.materialise()
        self.im = pixels

    def load(self) -> Any:
        self.materialise()
        return self.load()

    def __eq__(self, other: object) -> bool:
        self.materialise()
        return self == other

    def __reduce_ex__(self, protocol: Any) -> Any:
        self.materialise()
        return self.__reduce_ex__(protocol)


def ordinary(value: Any) -> Any:
    if isinstance(value, LazyImage):
        value.materialise()
    return value


def is_rgb(value: Any) -> bool:
    return isinstance(value, Image.Image) and value.mode == "RGB" and 0 not in value.size
