"""The detector's arithmetic on boxes, in NumPy: anchors, targets, suppression and average precision."""

import itertools

import numpy as np

SIDE, PER_CELL = 192, 3
# Offsets are scaled up, so that they weigh about as much as the classes do in the loss.
GAINS = np.float32([10, 10, 5, 5])


def iou(a, b):
    sides = np.minimum(a[:, None, 2:], b[:, 2:]) - np.maximum(a[:, None, :2], b[:, :2])
    shared = sides.clip(0).prod(-1)
    area_a, area_b = ((boxes[:, 2:] - boxes[:, :2]).prod(-1) for boxes in (a, b))
    return shared / (area_a[:, None] + area_b - shared + 1e-9)


class Anchors:
    def __init__(self, sizes_by_stride):
        rows = [
            (x, y, size, size)
            for stride, sizes in sizes_by_stride.items()
            for y, x in itertools.product(range(stride // 2, SIDE, stride), repeat=2)
            for size in sizes
        ]
        self.centres, self.sizes = np.split(np.float32(rows), 2, axis=1)
        self.corners = np.hstack([self.centres - self.sizes / 2, self.centres + self.sizes / 2])

    def encode(self, boxes):
        shift = ((boxes[:, :2] + boxes[:, 2:]) / 2 - self.centres) / self.sizes
        return np.hstack([shift, np.log((boxes[:, 2:] - boxes[:, :2]) / self.sizes)]) * GAINS

    def decode(self, offsets):
        shift, growth = np.split(offsets / GAINS, 2, axis=-1)
        centres, sizes = self.centres + shift * self.sizes, self.sizes * np.exp(growth.clip(max=4))
        return np.concatenate([centres - sizes / 2, centres + sizes / 2], axis=-1)


ANCHORS = Anchors({16: (14, 26, 38), 32: (54, 80, 120)})


def add_targets(batch):
    """For each anchor: 0 for the background or 1 + its box's label, and the offsets to that box."""
    classes = np.zeros((len(batch["image"]), len(ANCHORS.corners)), np.int64)
    offsets = np.zeros((*classes.shape, 4), np.float32)
    for i in np.flatnonzero(batch["boxes_lengths"]):
        boxes = batch["boxes"][i, : batch["boxes_lengths"][i]]
        overlap = iou(ANCHORS.corners, boxes)
        overlap[overlap.argmax(0), np.arange(len(boxes))] = 1  # every box gets an anchor
        best = overlap.argmax(1)
        classes[i] = np.where(overlap.max(1) >= 0.45, batch["labels"][i, best] + 1, 0)
        offsets[i] = ANCHORS.encode(boxes[best])
    return {"image": batch["image"], "classes": classes, "offsets": offsets}


def detections(boxes, scores):
    """(score, label, box) for each box that no better one of its class overlaps much."""
    found = []
    for label, own in enumerate(scores.T[1:]):
        left = [i for i in np.argsort(-own)[:100] if own[i] > 0.02]
        while left:
            best, *left = left
            found.append((own[best], label, boxes[best]))
            left = list(itertools.compress(left, iou(boxes[[best]], boxes[left])[0] < 0.45))
    return found


def mean_average_precision(predictions, records):
    """By label: the area under the precision-recall curve, at an IoU of 0.5."""
    result = {}
    for label in np.unique(np.concatenate([record["labels"] for record in records])):
        truths = [record["boxes"][record["labels"] == label] for record in records]
        guesses = [
            (s, i, box) for i, found in enumerate(predictions) for s, own, box in found if own == label
        ]
        taken, hits = set(), []
        for _, image, box in sorted(guesses, key=lambda guess: -guess[0]):
            overlap = np.append(iou(box[None], truths[image])[0], 0)
            match = image, overlap.argmax()
            hits.append(overlap.max() >= 0.5 and match not in taken)
            if hits[-1]:
                taken.add(match)
        precision = np.maximum.accumulate((np.cumsum(hits) / np.arange(1, len(hits) + 1))[::-1])[::-1]
        result[label] = np.sum(precision * hits) / sum(map(len, truths))
    return result
