"""The models that the device benchmarks use, each as (model, loss_fn, batch, optimizer)."""

from __future__ import annotations

import importlib
import sys
from pathlib import Path
from typing import Any

import numpy as np

EXAMPLES = Path(__file__).parent.parent / "examples"
WIDTH, HEADS, DEPTH, TOKENS, VOCABULARY = 512, 8, 6, 128, 8000


def build(framework: str, name: str, size: int, side: int | None = None) -> tuple[Any, Any, Any, Any]:
    module = importlib.import_module(framework)
    if name == "YOLOv3":
        sys.path.insert(0, str(EXAMPLES))
        yolo = importlib.import_module(f"yolov3_{framework}")
        model = yolo.YOLOv3()
        return (
            model,
            yolo.loss_fn,
            yolo.example_batch(size, side or 416, framework),
            yolo.optimizer_for(model),
        )
    rng = np.random.default_rng(0)
    if name == "encoder":
        arrays = rng.integers(VOCABULARY, size=(size, TOKENS)), rng.integers(10, size=size)
    else:
        arrays = rng.random((size, 3, side or 224, side or 224), np.float32), rng.integers(1000, size=size)

    def loss_fn(model: Any, batch: Any) -> Any:
        return module.nn.functional.cross_entropy(model(batch[0]), batch[1])

    if framework == "torch":
        model = _torch_encoder() if name == "encoder" else _torch_resnet(name)
        parameters, optim = model.parameters(), module.optim
        optimizer = (
            optim.AdamW(parameters) if name == "encoder" else optim.SGD(parameters, 1e-3, momentum=0.9)
        )
        return model, loss_fn, tuple(map(module.tensor, arrays)), optimizer
    model = _paddle_encoder() if name == "encoder" else getattr(module.vision.models, f"resnet{name[-2:]}")()
    kind = module.optimizer.AdamW if name == "encoder" else module.optimizer.Momentum
    return model, loss_fn, tuple(map(module.to_tensor, arrays)), kind(1e-3, parameters=model.parameters())


def _paddle_encoder() -> Any:
    from paddle import nn

    encoder = nn.TransformerEncoder(nn.TransformerEncoderLayer(WIDTH, HEADS, 4 * WIDTH), DEPTH)
    return nn.Sequential(
        nn.Embedding(VOCABULARY, WIDTH), encoder, nn.Flatten(), nn.Linear(TOKENS * WIDTH, 10)
    )


def _torch_encoder() -> Any:
    from torch import nn

    encoder = nn.TransformerEncoder(
        nn.TransformerEncoderLayer(WIDTH, HEADS, 4 * WIDTH, batch_first=True), DEPTH
    )
    return nn.Sequential(
        nn.Embedding(VOCABULARY, WIDTH), encoder, nn.Flatten(), nn.Linear(TOKENS * WIDTH, 10)
    )


def _torch_resnet(name: str) -> Any:
    from torch import nn

    def normed(inputs: int, outputs: int, kernel: int, stride: int = 1) -> list[Any]:
        return [nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, bias=False), nn.BatchNorm2d(outputs)]

    class Block(nn.Module):
        def __init__(self, inputs: int, width: int, stride: int) -> None:
            super().__init__()
            if name == "ResNet-50":
                convolutions = [(inputs, width, 1), (width, width, 3, stride), (width, 4 * width, 1)]
            else:
                convolutions = [(inputs, width, 3, stride), (width, width, 3)]
            self.outputs = convolutions[-1][1]
            self.body = nn.Sequential(*[x for c in convolutions for x in (*normed(*c), nn.ReLU(True))][:-1])
            self.shortcut = nn.Sequential(*normed(inputs, self.outputs, 1, stride) * (inputs != self.outputs))

        def forward(self, x: Any) -> Any:
            return self.body(x).add_(self.shortcut(x)).relu_()

    layers, inputs = [*normed(3, 64, 7, 2), nn.ReLU(True), nn.MaxPool2d(3, 2, 1)], 64
    for stage, count in enumerate((3, 4, 6, 3) if name == "ResNet-50" else (2, 2, 2, 2)):
        for index in range(count):
            layers.append(Block(inputs, 64 << stage, 2 if stage and not index else 1))
            inputs = layers[-1].outputs
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(inputs, 1000))
