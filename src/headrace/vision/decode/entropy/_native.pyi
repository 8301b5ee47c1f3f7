from headrace.vision.render.kernels.types import Area, Pixels

def build(file: bytes | bytearray, /) -> bytes | None: ...
def cut(file: bytes | bytearray, index: bytes, mcus: tuple[int, int, int, int], /) -> bytes | None: ...
def decode(file: bytes | bytearray, index: bytes, reduction: int, area: Area, out: Pixels, /) -> bytes | None:
    """Returns the index that it made, which is empty if it was given one."""

def finds_damage(file: bytes | bytearray, stray_bytes: int, /) -> bool:
    """False also for a kind of file that it cannot walk."""

def is_whole(file: bytes | bytearray, /) -> bool:
    """Whether its tables and markers are sound. Then libjpeg may warn about its codes, but does not fail."""
