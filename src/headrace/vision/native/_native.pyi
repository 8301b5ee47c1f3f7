from collections.abc import Callable
from typing import Any

from headrace.vision.render.kernels.types import Pixels

def load(
    inputs: tuple[Any, ...],
    plan: tuple[Any, ...] | list[Any],
    max_pixels_full_decode_ignores_exif: tuple[int, bool, bool],
    scratch: Pixels,
    notes: memoryview | bytes,
    find_stored: Callable[[int, bytes], bytes | None] | None,
    /,
) -> tuple[list[bool | tuple[bytes, bytes]], int, tuple[float, float, float, float]]:
    """For each input whether it was loaded, or else the key and the index that loading it made.

    With the largest file's size, and the seconds of reading, finding indexes, decoding and transforming.
    """

def sizes(inputs: tuple[Any, ...], /) -> list[tuple[int, int] | None]: ...
def key_of(file: bytes | bytearray, /) -> bytes: ...
