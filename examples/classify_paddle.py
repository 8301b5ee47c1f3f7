"""Train a small classifier with Paddle: python examples/classify_paddle.py [LIST_OR_FOLDER]"""

import paddle
from paddle import nn
from shapes import report, task_from_arguments

import headrace as hr

with task_from_arguments() as task:
    paddle.seed(0)
    layers: list[nn.Layer] = []
    for inputs, outputs in ((3, 16), (16, 32), (32, 64)):
        layers += [nn.Conv2D(inputs, outputs, 3, stride=2, padding=1), nn.BatchNorm2D(outputs), nn.ReLU()]
    model = nn.Sequential(*layers, nn.Flatten(), nn.Linear(64 * 6 * 6, max(task.classes, 2)))
    optimizer = paddle.optimizer.Adam(1e-3, parameters=model.parameters())
    options = {"memory": task.memory, "to": "paddle", "device": paddle.get_device()}

    with hr.Loader(task.train, **options) as loader:
        for epoch in range(task.epochs):
            for batch in loader:
                loss = nn.functional.cross_entropy(model(batch["image"]), batch["label"])
                loss.backward()
                optimizer.step()
                optimizer.clear_grad()
            print(f"epoch {epoch}: loss {float(loss):.3f}")

    model.eval()
    hits: list[bool] = []
    with hr.Loader(task.test, **options) as held_out, paddle.no_grad():
        for batch in held_out:
            hits += (model(batch["image"]).argmax(1) == batch["label"]).tolist()
    report(task, loader, hits)
