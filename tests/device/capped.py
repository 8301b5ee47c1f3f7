"""Steps under a real cap on this process's memory: python capped.py FRAMEWORK [YOLO'S STEM] [SIDE]"""

import contextlib
import gc
import json
import resource
import sys
from pathlib import Path

import psutil
from kits import Kit

import headrace as hr

sys.path.insert(0, str(Path(__file__).parents[2] / "examples"))
MiB, MOST = 1 << 20, 7 << 30
kit = Kit(sys.argv[1])


@contextlib.contextmanager
def room_for(size):
    gc.collect()
    resource.setrlimit(resource.RLIMIT_DATA, (psutil.Process().memory_info().data + size, MOST))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_DATA, (MOST, MOST))


def failure_of(function, *arguments):
    try:
        function(*arguments)
    except Exception as error:
        return f"{error}\n{hr.device.explain(error)}"  # which refuses any other error
    return ""


def without_batch_norm():
    """Each sample has 4 MiB of hidden values, several times over."""
    batches = [kit.batch(8, 4096, seed=seed) for seed in range(2)]
    free, plain, ours = (kit.mlp(width=256) for _ in range(3))
    optimizer = kit.optimizer(free)
    wanted = [kit.plain_step(free, kit.loss_fn, batch, optimizer) for batch in batches]
    step = hr.device.Step(ours, kit.loss_fn, kit.optimizer(ours))
    with room_for(45 * MiB):
        failure = failure_of(kit.plain_step, plain, kit.loss_fn, batches[0], kit.optimizer(plain))
        losses = [float(step(batches[0]))]
        retries = step.retries
        losses += [float(step(batch)) for batch in batches[1:]]
        sizes, later_retries = [step.micro_batch], step.retries - retries
        tested = float(step.evaluate(batches[0]))
        sizes.append(step.micro_batch)
    return {
        "failure": failure,
        "difference": kit.difference(ours, free),
        "losses": [*losses, tested],
        "wanted": [*wanted, float(kit.loss_fn(free, batches[0]).detach())],
        "sizes": sizes,
        "later_retries": later_retries,
    }


def crowded_image():
    """Most images have 5 boxes. At step 500 one has 5,000, and each is compared with 200 anchors."""

    def loss_fn(model, batch):
        anchors = model(batch["x"]).reshape([-1, 1, 200, 4])
        return kit.lib.tanh(anchors - batch["boxes"][:, :, None]).mean()

    model = kit.nn.Linear(8, 800)
    step, retried, sizes = hr.device.Step(model, loss_fn, kit.optimizer(model, "sgd")), [], {}
    usual, crowded = ({"x": kit.lib.ones([4, 8]), "boxes": kit.lib.ones([4, n, 4])} for n in (5, 5000))
    step(usual)
    with room_for(82 * MiB):
        for number in range(1, 520):
            before = step.retries
            step(crowded if number == 500 else usual)
            retried += [number] * (step.retries > before)
            sizes[number] = step.micro_batch
    return {"retried": retried, "split": [number for number, size in sizes.items() if size < 4]}


def single_sample():
    model = kit.mlp(width=256)
    step, before, batch = (
        hr.device.Step(model, kit.loss_fn, kit.optimizer(model)),
        kit.state(model),
        kit.batch(2, 1 << 17),
    )
    with room_for(64 * MiB):
        failure = failure_of(step, batch)
    return {"failure": failure, "difference": kit.difference(model, before)}


def first_update():
    """There is room for 32 MiB of gradients, but not for Adam's state."""
    ours, free, batch = kit.mlp(width=1024, depth=9), kit.mlp(width=1024, depth=9), kit.batch(2)
    step, before = hr.device.Step(ours, kit.loss_fn, kit.optimizer(ours, "adam", 1e-3)), kit.state(ours)
    kit.plain_step(free, kit.loss_fn, batch, kit.optimizer(free, "adam", 1e-3))
    with room_for(64 * MiB):
        failure = failure_of(step, batch)
    difference = kit.difference(ours, before)
    step(batch)
    return {"failure": failure, "difference": difference, "afterwards": kit.difference(ours, free)}


def yolov3(stem=2, side=256):
    yolo = __import__(f"yolov3_{kit.name}")
    batch, models = yolo.example_batch(4, int(side), kit.name), []
    for _ in range(2):
        kit.seed()
        models.append(yolo.YOLOv3(int(stem)))
    ours, by_hand = models
    optimizer, before = yolo.optimizer_for(by_hand), kit.state(ours)

    def accumulate(size):
        for start in range(0, 4, size):
            (
                yolo.loss_fn(by_hand, {k: v[start : start + size] for k, v in batch.items()}) * size / 4
            ).backward()
        optimizer.step()

    plan = hr.device.plan(ours, yolo.loss_fn, batch, optimizer=optimizer)
    parts = plan.parts()
    step = hr.device.Step(ours, yolo.loss_fn, yolo.optimizer_for(ours))
    # Libraries make their threads and caches now, since they do not all survive failing to.
    for size in (4, 2):
        yolo.loss_fn(by_hand, {key: value[:size] for key, value in batch.items()}).backward()
    kit.load(by_hand, ours.state_dict())
    kit.clear_gradients(optimizer)
    with room_for(int(0.9 * parts["activations"])):
        failure = failure_of(kit.plain_step, by_hand, yolo.loss_fn, batch, optimizer)
        kit.clear_gradients(optimizer)
        step(batch)
    kit.load(by_hand, {key: kit.tensor(value) for key, value in before.items()})
    accumulate(step.micro_batch)
    return {
        "failure": failure,
        "size": step.micro_batch,
        "moved": float(abs(kit.state(ours)["stem.conv.weight"] - before["stem.conv.weight"]).max()),
        "difference": kit.difference(ours, by_hand),
    }


resource.setrlimit(resource.RLIMIT_DATA, (MOST, MOST))
kit.optimizer(kit.mlp())  # torch imports much for its first one
gc.freeze()  # which makes the retries' collections quick
scenarios = [] if sys.argv[2:] else [without_batch_norm, crowded_image, single_sample, first_update]
print(json.dumps({run.__name__: run() for run in scenarios} | {"yolov3": yolov3(*sys.argv[2:])}))
