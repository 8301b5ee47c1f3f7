"""The entropy index: where a JPEG's Huffman decoder stands at regular places, so that it can start there."""

try:
    from headrace.vision.decode.entropy import _native
except ImportError:
    AVAILABLE = False
else:
    AVAILABLE = True
    build, cut, decode, finds_damage = _native.build, _native.cut, _native.decode, _native.finds_damage
    is_whole = _native.is_whole

__all__ = ["AVAILABLE", "build", "cut", "decode", "finds_damage", "is_whole"]
