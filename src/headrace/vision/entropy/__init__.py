"""The entropy index: where a JPEG's Huffman decoder stands at regular places, so that it can start there."""

try:
    from headrace.vision.entropy import _native
except ImportError:
    AVAILABLE = False
else:
    build, cut, decode, AVAILABLE = _native.build, _native.cut, _native.decode, True

__all__ = ["AVAILABLE", "build", "cut", "decode"]
