"""YOLOv3 on Darknet-53, in Paddle: headrace plan examples/yolov3_paddle.py:build --memory 16GiB"""

import paddle
from paddle import nn
from yolov3_data import ANCHORS, CLASSES, DARKNET_53, HEADS, IGNORE_ABOVE, MOST_BOXES, example_batch


def conv(inputs, outputs, kernel, stride=1):
    return nn.Sequential(
        ("conv", nn.Conv2D(inputs, outputs, kernel, stride, kernel // 2, bias_attr=False)),
        ("norm", nn.BatchNorm2D(outputs)),
        ("act", nn.LeakyReLU(0.1)),
    )


class Residual(nn.Layer):
    def __init__(self, width):
        super().__init__()
        self.narrow, self.widen = conv(width, width // 2, 1), conv(width // 2, width, 3)

    def forward(self, x):
        return x + self.widen(self.narrow(x))


class Head(nn.Layer):
    """Predicts at one scale, from the backbone's features and those of the coarser head."""

    def __init__(self, width, is_coarsest):
        super().__init__()
        half, inputs = width // 2, width if is_coarsest else width + width // 2
        self.lateral = (
            None if is_coarsest else nn.Sequential(conv(width, half, 1), nn.Upsample(scale_factor=2))
        )
        pairs = [layer for _ in range(2) for layer in (conv(half, width, 3), conv(width, half, 1))]
        self.neck = nn.Sequential(conv(inputs, half, 1), *pairs)
        self.predict = nn.Sequential(conv(half, width, 3), nn.Conv2D(width, 3 * (5 + CLASSES), 1))

    def forward(self, x, coarser):
        route = self.neck(x if coarser is None else paddle.concat([self.lateral(coarser), x], 1))
        return self.predict(route), route


class YOLOv3(nn.Layer):
    def __init__(self, stem=32):
        super().__init__()
        self.stem = conv(3, stem, 3)
        self.stages = nn.LayerList(
            nn.Sequential(conv(k * stem // 2, k * stem, 3, 2), *map(Residual, [k * stem] * blocks))
            for k, blocks in DARKNET_53.items()
        )
        self.heads = nn.LayerList(Head(k * stem, k == 32) for k in (32, 16, 8))

    def forward(self, image):
        x, features, route, predictions = self.stem(image), [], None, []
        for stage in self.stages:
            x = stage(x)
            features = [x, *features[:2]]
        for head, x in zip(self.heads, features, strict=True):
            prediction, route = head(x, route)
            predictions.append(prediction)
        return predictions


def loss_fn(model, batch):
    anchors = [length for anchor in ANCHORS for length in anchor]
    losses = [
        paddle.vision.ops.yolo_loss(
            x.astype("float32"), batch["boxes"], batch["labels"], anchors, mask, CLASSES, IGNORE_ABOVE, stride
        )
        for x, (stride, mask) in zip(model(batch["image"]), HEADS.items(), strict=True)
    ]
    return paddle.add_n(losses).mean()


def optimizer_for(model):
    return paddle.optimizer.Momentum(1e-4, 0.9, model.parameters(), weight_decay=5e-4)


def build():
    model, batch = YOLOv3(), example_batch(16, 800, "paddle")
    return {
        "model": model,
        "loss_fn": loss_fn,
        "batch": batch,
        "optimizer": optimizer_for(model),
        "evaluation": True,
    }


def build_static(side=800):
    """The same step as a static graph."""
    paddle.enable_static()
    program = paddle.static.default_main_program()
    batch = {
        "image": paddle.static.data("image", [-1, 3, side, side]),
        "boxes": paddle.static.data("boxes", [-1, MOST_BOXES, 4]),
        "labels": paddle.static.data("labels", [-1, MOST_BOXES], "int32"),
    }
    model = YOLOv3()
    optimizer_for(model).minimize(loss_fn(model, batch))
    return {"model": program, "batch": 16, "evaluation": True}
