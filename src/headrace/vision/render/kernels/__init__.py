"""The pixel kernels: compiled ones if the install could build them, and otherwise fallbacks."""

try:
    from headrace.vision.render.kernels import _native
except ImportError:
    from headrace.vision.render.kernels.fallback import adjust, resample, warp

    IN_USE = "fallback"
else:
    adjust, resample, warp = _native.adjust, _native.resample, _native.warp
    IN_USE = "avx2" if _native.use_avx2(True) else "portable"

__all__ = ["IN_USE", "adjust", "resample", "warp"]
