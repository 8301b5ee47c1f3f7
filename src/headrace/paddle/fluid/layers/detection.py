"""YOLOv3's layers, for which Paddle still has kernels."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from headrace.paddle.fluid.layers.operators import append, constant, require_variable
from headrace.paddle.fluid.mode import static
from headrace.paddle.fluid.names import refuse_others

__all__ = ["multiclass_nms", "yolo_box", "yolov3_loss"]


@static
def yolov3_loss(
    x: Any,
    gt_box: Any,
    gt_label: Any,
    anchors: Sequence[int],
    anchor_mask: Sequence[int],
    class_num: int,
    ignore_thresh: float,
    downsample_ratio: int,
    gt_score: Any = None,
    use_label_smooth: bool = True,
    name: str | None = None,
    scale_x_y: float = 1.0,
) -> Any:
    scores = {} if gt_score is None else {"GTScore": gt_score}
    return append(
        "yolov3_loss",
        {"X": x, "GTBox": gt_box, "GTLabel": gt_label, **scores},
        name,
        result="Loss",
        others={"ObjectnessMask": require_variable("yolov3_loss", x).dtype, "GTMatchMask": "int32"},
        anchors=list(anchors),
        anchor_mask=list(anchor_mask),
        class_num=class_num,
        ignore_thresh=float(ignore_thresh),
        downsample_ratio=downsample_ratio,
        use_label_smooth=bool(use_label_smooth),
        scale_x_y=float(scale_x_y),
    )


@static
def yolo_box(
    x: Any,
    img_size: Any,
    anchors: Sequence[int],
    class_num: int,
    conf_thresh: float,
    downsample_ratio: int,
    clip_bbox: bool = True,
    name: str | None = None,
    scale_x_y: float = 1.0,
) -> tuple[Any, Any]:
    scores = require_variable("yolo_box", x).block.create_var(dtype=x.dtype, stop_gradient=True)
    boxes = append(
        "yolo_box",
        {"X": x, "ImgSize": img_size},
        name,
        result="Boxes",
        others={"Scores": scores},
        anchors=list(anchors),
        class_num=class_num,
        conf_thresh=float(conf_thresh),
        downsample_ratio=downsample_ratio,
        clip_bbox=clip_bbox,
        scale_x_y=float(scale_x_y),
    )
    return constant(boxes), scores


@static
def multiclass_nms(
    bboxes: Any,
    scores: Any,
    score_threshold: float,
    nms_top_k: int,
    keep_top_k: int,
    nms_threshold: float = 0.3,
    normalized: bool = True,
    nms_eta: float = 1.0,
    background_label: int = 0,
    name: str | None = None,
) -> Any:
    """Fetched with `return_numpy=False`, its `lod()` says which rows are each image's."""
    kept = append(
        "multiclass_nms",
        {"BBoxes": bboxes, "Scores": scores},
        name,
        score_threshold=float(score_threshold),
        nms_top_k=nms_top_k,
        keep_top_k=keep_top_k,
        nms_threshold=float(nms_threshold),
        normalized=normalized,
        nms_eta=float(nms_eta),
        background_label=background_label,
    )
    return constant(kept)


refuse_others(__name__)
