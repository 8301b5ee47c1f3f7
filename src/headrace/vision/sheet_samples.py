"""The single samples in whatever a pipeline or a loader delivers, for `show`."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

from headrace.core.tensors import as_numpy
from headrace.vision.load import Load

Sample = dict[str, Any]

_PER_BOX = ("boxes", "labels", "masks", "keypoints")
_DRAWN = (*_PER_BOX, "boxes_lengths", "label", "mask", "flip_order")


def samples_in(item: Any, is_batch: bool) -> Iterator[Sample]:
    """Their "views" are a list of images, mostly of one. `is_batch` is False where that is unknown."""
    if isinstance(item, (tuple, list)) and item:
        if (records := _records_in(item)) is not None:
            yield from (sample for record in records for sample in samples_in(record, False))
            return
        item = dict(zip(("image", "label"), item, strict=False))
    elif hasattr(item, "shape"):
        item = {"image": item}
    if not isinstance(item, Mapping) or "image" not in item:
        if isinstance(item, Mapping) and not isinstance(item.get("path"), str):
            raise ValueError(f"show needs samples with an 'image', but these have {list(item)}")
        item = Load()(item)
    elif _is_unloaded(item.get("mask")) or _is_unloaded(item.get("masks")):
        item = Load()(item)
    image = item["image"]
    views = list(map(as_numpy, image if isinstance(image, (tuple, list)) else [image]))
    fields = {name: item[name] for name in _DRAWN if name in item}
    # Grey images have one axis less.
    if views[0].ndim < (3 if is_batch or isinstance(item.get("path"), list) else 4):
        yield _sample(views, fields)
        return
    for row in range(len(views[0])):
        yield _sample([view[row] for view in views], {name: values[row] for name, values in fields.items()})


def _records_in(item: tuple[Any, ...] | list[Any]) -> list[Any] | None:
    """Of a list of samples, of (images, [targets]), or of one (image, target)."""
    first, second = item[0], item[-1]
    if isinstance(first, Mapping):
        return list(item)
    if len(item) == 2 and isinstance(second, Mapping):
        return [{**second, "image": first}]
    if len(item) == 2 and isinstance(second, (tuple, list)) and second and isinstance(second[0], Mapping):
        return [{**target, "image": image} for image, target in zip(first, second, strict=True)]
    return None


def _is_unloaded(mask: Any) -> bool:
    """A file's name, or polygons and runs."""
    return isinstance(mask, str) or (
        isinstance(mask, list) and any(isinstance(m, (list, dict)) for m in mask)
    )


def _sample(views: list[Any], fields: Mapping[str, Any]) -> Sample:
    """Without a batch's padding."""
    sample = {name: as_numpy(value) for name, value in fields.items()}
    if "boxes_lengths" in sample:
        count = int(sample.pop("boxes_lengths"))
        sample |= {name: sample[name][:count] for name in _PER_BOX if name in sample}
    return sample | {"views": views}
