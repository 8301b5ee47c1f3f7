"""Train YOLOv3 at the batch size you want, and evaluate as it goes: python examples/yolov3.py --help"""

import argparse
import importlib
from statistics import mean

from yolov3_data import pictures

import headrace as hr

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--framework", choices=["paddle", "torch"], default="paddle")
parser.add_argument("--side", type=int, default=128, help="of the images, a multiple of 32; try 800 on a GPU")
parser.add_argument("--batch-size", type=int, default=8)
parser.add_argument("--steps", type=int, default=10, help="in an epoch")
parser.add_argument("--epochs", type=int, default=3)
parser.add_argument("--memory", help="a cap on GPU memory, such as 12GiB")
options = parser.parse_args()
if options.side < 32 or options.side % 32:
    parser.error("--side must be a multiple of 32")

if options.memory:
    hr.device.limit(options.memory)
framework = importlib.import_module(options.framework)
yolo = importlib.import_module(f"yolov3_{options.framework}")
model = yolo.YOLOv3()
if options.framework == "torch":
    device = "cuda" if framework.cuda.is_available() else "cpu"
    model.to(device)
else:
    device = framework.get_device()
optimizer = yolo.optimizer_for(model)

size, count = options.batch_size, options.batch_size * options.steps
train = pictures(range(count), options.side).shuffle().batch(size)
held_out = pictures(range(count, count + size), options.side).batch(size)
step = hr.device.Step(model, yolo.loss_fn, optimizer, clip=35.0)

with (
    hr.Loader(train, to=options.framework, device=device) as loader,
    hr.Loader(held_out, to=options.framework, device=device) as tests,
):
    plan = hr.device.plan(model, yolo.loss_fn, loader.peek(), optimizer=optimizer, evaluation=True)
    print(plan.report(options.memory), end="\n\n")
    for epoch in range(options.epochs):
        loss = mean(float(step(batch)) for batch in loader)
        split = f"micro-batches of {step.micro_batch}, {step.retries} retries so far"
        tested = mean(float(step.evaluate(batch)) for batch in tests)
        print(f"epoch {epoch}: loss {loss:.1f}, held out {tested:.1f} ({split})")
