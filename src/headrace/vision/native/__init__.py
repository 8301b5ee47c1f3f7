"""Loads a task's images in one call, without the GIL."""

import xxhash

try:
    from headrace.vision.native import _native
except ImportError:
    AVAILABLE = False
    key_of = xxhash.xxh3_128_digest
else:
    AVAILABLE = True
    load, sizes = _native.load, _native.sizes
    key_of = _native.key_of  # type: ignore[assignment]

__all__ = ["AVAILABLE", "key_of", "load", "sizes"]
