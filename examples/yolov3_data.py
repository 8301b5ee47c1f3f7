"""Drawn rectangles for the YOLOv3 examples, and the constants that both frameworks' models share."""

import numpy as np

import headrace as hr

CLASSES = 80
MOST_BOXES = 20
# Width and height in pixels, from the paper. Each head has three, the coarsest head the largest.
ANCHORS = [(10, 13), (16, 30), (33, 23), (30, 61), (62, 45), (59, 119), (116, 90), (156, 198), (373, 326)]
HEADS = {32: [6, 7, 8], 16: [3, 4, 5], 8: [0, 1, 2]}  # stride: anchors
DARKNET_53 = {2: 1, 4: 2, 8: 8, 16: 8, 32: 4}  # a stage's channels over the stem's: its residual blocks
# A prediction that overlaps an object by more than this is not taught to be background.
IGNORE_ABOVE = 0.7


def draw(seed, side):
    """Coloured rectangles. A box is centre x, centre y, width and height, as shares of the side."""
    rng = np.random.default_rng(seed)
    image = rng.random((3, side, side), np.float32) * 0.2
    boxes, labels = np.zeros((MOST_BOXES, 4), np.float32), np.zeros(MOST_BOXES, np.int32)
    for index in range(rng.integers(1, 6)):
        extent = rng.uniform(0.1, 0.5, 2)
        corner = rng.uniform(0, 1 - extent)
        (left, top), (right, bottom) = (corner * side).astype(int), ((corner + extent) * side).astype(int)
        labels[index] = rng.integers(3)
        image[labels[index], top:bottom, left:right] = 1
        boxes[index] = *(corner + extent / 2), *extent
    return {"image": image, "boxes": boxes, "labels": labels}


def pictures(seeds, side):
    return hr.Pipeline(seeds).map(lambda seed: draw(seed, side))


def example_batch(size, side, to):
    with hr.Loader(pictures(range(size), side).batch(size), to=to, executor="inline") as loader:
        return loader.peek()
