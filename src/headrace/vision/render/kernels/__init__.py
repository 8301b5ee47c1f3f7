"""The pixel kernels: compiled ones if the install could build them, and otherwise fallbacks."""

try:
    from headrace.vision.render.kernels import _native
except ImportError:
    from headrace.vision.render.kernels.fallback import mix_pairs, run
    from headrace.vision.render.kernels.fallback_masks import draw_polygon, move_labels

    IN_USE = "fallback"
else:
    run, mix_pairs = _native.run, _native.mix_pairs  # type: ignore[assignment]
    draw_polygon, move_labels = _native.draw_polygon, _native.move_labels
    IN_USE = _native.use_vectors(True)

__all__ = ["IN_USE", "draw_polygon", "mix_pairs", "move_labels", "run"]
