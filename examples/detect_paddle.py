"""Train a small SSD-style detector with Paddle: python examples/detect_paddle.py [VOC_FOLDER]"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import paddle
from anchors import ANCHORS, PER_CELL, SIDE, add_targets, detections, mean_average_precision
from paddle import nn
from paddle.nn import functional
from shapes import draw_voc

import headrace as hr
from headrace.vision import ColorJitter, Expand, Flip, IoUCrop, Load, Normalize, Resize, to_original


def block(inputs, outputs, stride):
    convolution = nn.Conv2D(inputs, outputs, 3, stride, padding=1, bias_attr=False)
    return nn.Sequential(convolution, nn.BatchNorm2D(outputs), nn.ReLU())


class Detector(nn.Layer):
    def __init__(self, classes):
        super().__init__()
        fine = block(3, 16, 2), block(16, 24, 2), block(24, 48, 2), block(48, 64, 2), block(64, 64, 1)
        self.stages = nn.LayerList([nn.Sequential(*fine), nn.Sequential(block(64, 64, 2), block(64, 64, 1))])
        self.width = 4 + 1 + classes  # a box, the background, and each class
        self.heads = nn.LayerList([nn.Conv2D(64, PER_CELL * self.width, 3, padding=1) for _ in self.stages])

    def forward(self, features):
        outputs = []
        for stage, head in zip(self.stages, self.heads, strict=True):
            features = stage(features)
            outputs.append(head(features).transpose([0, 2, 3, 1]).reshape([len(features), -1, self.width]))
        output = paddle.concat(outputs, axis=1)
        return output[..., :4], output[..., 4:]


def multibox_loss(offsets, scores, batch):
    """Matched anchors, and the three hardest background anchors for each."""
    matched = (batch["classes"] > 0).astype("float32")
    wrongness = functional.cross_entropy(scores, batch["classes"], reduction="none").reshape(matched.shape)
    ranks = (wrongness.detach() * (1 - matched)).argsort(descending=True).argsort().astype("float32")
    hard = (ranks < 3 * matched.sum(1, keepdim=True).clip(1)).astype("float32") * (1 - matched)
    distance = functional.smooth_l1_loss(offsets, batch["offsets"], reduction="none").sum(-1)
    return (wrongness * (matched + hard) + distance * matched).sum() / matched.sum().clip(1)


def train(model, records, epochs):
    augment = Load(ColorJitter.ssd(), Expand(2), IoUCrop(), Resize((SIDE, SIDE)), Flip(), Normalize())
    pipeline = records.shuffle().map(augment).batch(8).map(add_targets)
    rate = paddle.optimizer.lr.OneCycleLR(4e-3, epochs * len(pipeline))
    optimizer = paddle.optimizer.AdamW(rate, parameters=model.parameters())
    with hr.Loader(pipeline, memory="256MiB", to="paddle", device=paddle.get_device()) as loader:
        for epoch in range(epochs):
            for batch in loader:
                loss = multibox_loss(*model(batch["image"]), batch)
                loss.backward()
                optimizer.step()
                optimizer.clear_grad()
                rate.step()
            print(f"epoch {epoch}: loss {float(loss):.3f}")
        print(f"\n{loader.stats()}\n")


@paddle.no_grad()
def predict(model, records):
    """Each image's boxes in its own pixels, with their labels and scores."""
    model.eval()
    pipeline = records.map(Load(Resize((SIDE, SIDE)), Normalize())).batch(16)
    with hr.Loader(pipeline, to="paddle", device=paddle.get_device()) as loader:
        for batch in loader:
            offsets, scores = model(batch["image"])
            boxes = to_original(ANCHORS.decode(offsets.numpy()), batch)
            yield from map(detections, boxes, functional.softmax(scores).numpy())


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("data", nargs="?", type=Path, help="with image sets trainval and test; by default, drawn")
parser.add_argument("--epochs", type=int, default=40)
options = parser.parse_args()
with tempfile.TemporaryDirectory() as scratch:
    folder = options.data or draw_voc(Path(scratch))
    training, held_out = hr.sources.voc(folder, "trainval"), hr.sources.voc(folder, "test")
    paddle.seed(0)
    detector = Detector(len(training.classes))
    train(detector, training, options.epochs)
    precisions = mean_average_precision(list(predict(detector, held_out)), list(held_out))
    for label, precision in precisions.items():
        print(f"{training.classes[label]}: {precision:.1%}")
    print(f"mAP at IoU 0.5: {np.mean(list(precisions.values())):.1%} on {len(held_out)} held-out images")
