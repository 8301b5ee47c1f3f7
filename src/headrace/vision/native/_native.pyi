from collections.abc import Callable
from typing import Any

from numpy.typing import NDArray

from headrace.vision.ops.basic import NativeOp
from headrace.vision.render.kernels.types import Levels, Pixels

def load(
    ops_levels_max_pixels_full_decode: tuple[tuple[NativeOp, ...], Levels | None, int, bool],
    inputs: tuple[Any, ...],
    epoch_key_positions_stage_attempt: tuple[int, tuple[int, ...], int, int],
    batch: NDArray[Any],
    rows: tuple[int, ...],
    scratch: Pixels,
    notes: memoryview | bytes,
    find_stored: Callable[[int, bytes], bytes | None] | None,
    /,
) -> tuple[list[bool | tuple[bytes, bytes]], int, tuple[float, float, float, float]]:
    """For each input whether it was loaded, or else the key and the index that loading it made.

    With the largest file's size, and the seconds of reading, finding indexes, decoding and transforming.
    """

def key_of(file: bytes | bytearray, /) -> bytes: ...
