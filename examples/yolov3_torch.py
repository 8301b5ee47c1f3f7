"""YOLOv3 on Darknet-53, in torch: headrace plan examples/yolov3_torch.py:build --memory 16GiB"""

from collections import OrderedDict

import torch
from torch import nn
from torch.nn.functional import binary_cross_entropy_with_logits as cross_entropy
from yolov3_data import ANCHORS, CLASSES, DARKNET_53, HEADS, IGNORE_ABOVE, example_batch


def conv(inputs, outputs, kernel, stride=1):
    convolution = nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, bias=False)
    return nn.Sequential(OrderedDict(conv=convolution, norm=nn.BatchNorm2d(outputs), act=nn.LeakyReLU(0.1)))


class Residual(nn.Sequential):
    def __init__(self, width):
        super().__init__(conv(width, width // 2, 1), conv(width // 2, width, 3))

    def forward(self, x):
        return x + super().forward(x)


def neck(inputs, width):
    widths = [inputs, width // 2, width, width // 2, width, width // 2]
    return nn.Sequential(*(conv(widths[i], widths[i + 1], 3 if i % 2 else 1) for i in range(5)))


class YOLOv3(nn.Module):
    def __init__(self, stem=32):
        super().__init__()
        self.stem, self.stages = conv(3, stem, 3), nn.ModuleList()
        for factor, blocks in DARKNET_53.items():
            width = factor * stem
            self.stages.append(nn.Sequential(conv(width // 2, width, 3, 2), *map(Residual, [width] * blocks)))
        self.necks = nn.ModuleList(neck(a * stem, b * stem) for a, b in ((32, 32), (24, 16), (12, 8)))
        self.laterals = nn.ModuleList(conv(k * stem, k * stem // 2, 1) for k in (16, 8))
        self.heads = nn.ModuleList(
            nn.Sequential(conv(width // 2, width, 3), nn.Conv2d(width, 3 * (5 + CLASSES), 1))
            for width in (32 * stem, 16 * stem, 8 * stem)
        )

    def forward(self, image):
        fine = self.stages[2](self.stages[1](self.stages[0](self.stem(image))))
        middle = self.stages[3](fine)
        routes = [self.necks[0](self.stages[4](middle))]
        for index, features in enumerate((middle, fine)):
            coarser = nn.functional.interpolate(self.laterals[index](routes[-1]), scale_factor=2)
            routes.append(self.necks[index + 1](torch.cat([coarser, features], 1)))
        return [head(route) for head, route in zip(self.heads, routes, strict=True)]


def overlap(a, b):
    """Intersection over union of boxes given as centre and extent."""
    low = torch.maximum(a[..., :2] - a[..., 2:] / 2, b[..., :2] - b[..., 2:] / 2)
    high = torch.minimum(a[..., :2] + a[..., 2:] / 2, b[..., :2] + b[..., 2:] / 2)
    shared = (high - low).clamp(min=0).prod(-1)
    return shared / (a[..., 2:].prod(-1) + b[..., 2:].prod(-1) - shared + 1e-9)


def head_loss(prediction, boxes, labels, stride, mask):
    """Summed over the batch. Padding is weighted with 0 and not indexed away, so no shape depends on data."""
    count, _, cells, _ = prediction.shape
    x = prediction.float().view(count, 3, 5 + CLASSES, cells * cells).transpose(2, 3).flatten(1, 2)
    anchors = boxes.new_tensor(ANCHORS) / (cells * stride)
    centred = nn.functional.pad(boxes[:, :, None, 2:], (2, 0))
    best = overlap(centred, nn.functional.pad(anchors, (2, 0))).argmax(-1)
    is_ours = ((boxes[..., 2] > 0) & (best >= mask[0]) & (best <= mask[-1])).float()
    cell = (boxes[..., :2] * cells).long().clamp(max=cells - 1)
    slot = (best % 3 * cells + cell[..., 1]) * cells + cell[..., 0]
    chosen = x.gather(1, slot[..., None].expand(-1, -1, 5 + CLASSES))
    place = cross_entropy(chosen[..., :2], boxes[..., :2] * cells - cell, reduction="none")
    extent = (chosen[..., 2:4] - (boxes[..., 2:] / anchors[best] + 1e-9).log()).abs()
    wanted = (labels[..., None] == torch.arange(CLASSES, device=x.device)).float()
    classes = cross_entropy(chosen[..., 5:], wanted, reduction="none").sum(-1)
    found = ((place + extent).sum(-1) * (2 - boxes[..., 2:].prod(-1)) + classes) * is_ours
    with torch.no_grad():
        slots = torch.arange(3 * cells * cells, device=x.device)
        corner = torch.stack([slots % cells, slots // cells % cells], -1)
        extents = x[..., 2:4].exp() * anchors[mask[0] + slots // cells**2]
        guessed = torch.cat([(corner + x[..., :2].sigmoid()) / cells, extents], -1)
        is_near = overlap(guessed[:, :, None], boxes[:, None]).amax(-1) > IGNORE_ABOVE
        is_object = torch.zeros_like(x[..., 4]).scatter_add(1, slot, is_ours).clamp(max=1)
    counted = torch.maximum(is_object, (~is_near).float())
    return found.sum() + cross_entropy(x[..., 4], is_object, counted, reduction="sum")


def loss_fn(model, batch):
    heads = zip(model(batch["image"]), HEADS.items(), strict=True)
    return sum(head_loss(x, batch["boxes"], batch["labels"], *head) for x, head in heads) / len(
        batch["image"]
    )


def optimizer_for(model):
    return torch.optim.SGD(model.parameters(), 1e-4, momentum=0.9, weight_decay=5e-4)


def build():
    model = YOLOv3()
    return model, loss_fn, example_batch(16, 800, "torch"), optimizer_for(model)
