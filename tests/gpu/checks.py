"""What the GPU tests run, each in a process of its own: CHECK FRAMEWORK gpu|cpu."""

import importlib
import json
import sys
import warnings
from pathlib import Path

import numpy as np

import headrace as hr
from headrace import vision

sys.path[:0] = map(str, Path(__file__).parents[1:3])


def device_name(framework, on_gpu):
    return "cpu" if not on_gpu else "cuda" if framework == "torch" else "gpu"


def numpy_of(tensor):
    return np.asarray(tensor.cpu() if hasattr(tensor, "cpu") else tensor)


def is_on_a_gpu(tensor):
    place = str(getattr(tensor, "place", None) or tensor.device).lower()
    return "cuda" in place or ("gpu" in place and "pinned" not in place)


def presence(framework, on_gpu):
    from benchmarks.gpu_devices import why_unusable

    return {"reason": why_unusable(framework, on_gpu)}


def handoff(framework, on_gpu):
    """The device reads each batch long after the loop has dropped it, while later ones are being copied."""
    from headrace.engine.memory import pins

    count, side, width = (640, 224, 4096) if on_gpu else (64, 96, 64)
    target = {"to": framework, "device": device_name(framework, on_gpu)}
    warnings.filterwarnings("error", "headrace could not pin|Normalize")
    library = importlib.import_module(framework)

    def pixels(n):
        return {"image": np.random.default_rng(n).integers(0, 256, (side, side, 3), np.uint8), "label": n % 7}

    def clip(n):
        return {"image": np.full((80, 300 + n * 37 % 900), n, np.float32)}

    photos = hr.Pipeline(range(count)).map(pixels)
    ops = vision.Normalize(bgr=True, on_device=True), vision.Erase(0.5), vision.Erase(0.5, value=2)
    floats = photos.map(vision.Load(vision.Normalize())).batch(16)
    plans = {
        "in place": floats,
        "a map's own arrays": floats.map(lambda batch: {"image": batch["image"] + 1}),
        "padded": hr.Pipeline(range(count)).map(clip).batch(4, collate=hr.Pad()),
        "on_device": photos.map(vision.Load(*ops)).batch(16).map(vision.Mix(7)),
    }
    square = hr.Loader(hr.Pipeline([np.zeros(width, np.float32)] * width).batch(width), **target).peek()
    figures = {}
    for name, plan in plans.items():
        arrived, most_pinned = [], 0
        with hr.Loader(plan, memory="96MiB", workers=2, **target) as loader:
            for batch in loader:
                delay = square
                for _ in range(8):
                    delay = delay @ square
                arrived.append(batch["image"] + delay.sum())  # zero, once the device gets that far
                most_pinned = max(most_pinned, len(pins._pins))
                del batch
        expected = hr.Loader(plan, executor="inline")
        errors = [abs(numpy_of(a) - b["image"]).max() for a, b in zip(arrived, expected, strict=True)]
        figures[name] = {
            "error": float(np.max(errors)),
            "on_gpu": all(map(is_on_a_gpu, arrived)),
            "pinned": most_pinned,
            "held": loader.stats().peak_bytes,
        }
    if framework != "jax":
        rows = np.arange(64 * 8192, dtype=np.float32).reshape(64, 8192)
        base = library.utils.data.Dataset if framework == "torch" else library.io.Dataset
        dataset = type("Rows", (base,), {"__len__": lambda _: 64, "__getitem__": lambda _, n: (rows[n],)})()
        options = {"pin_memory": on_gpu} if framework == "torch" else {"places": "gpu:0" if on_gpu else "cpu"}
        loader = importlib.import_module(f"headrace.{framework}").DataLoader(dataset, batch_size=8, **options)
        found = np.concatenate([numpy_of(batch[0]) for batch in loader])
        return {"plans": figures, "drop_in_error": float(abs(found - rows).max())}
    return {"plans": figures}


def step(framework, on_gpu):
    """A GPU runs out at the limit. A CPU has none, so there the loss function asks for too much."""
    if on_gpu:
        hr.device.limit("512MiB")
    from device.kits import Kit, tight

    from benchmarks.gpu_devices import allocator_of, moved, use_device

    kit = Kit(framework)
    use_device(framework, on_gpu)
    positions, width = (8192, 512) if on_gpu else (16, 16)
    loss_fn = kit.loss_fn if on_gpu else tight(kit, 16)
    batch = moved(framework, kit.batch(64, positions), on_gpu)
    ours, by_hand = (moved(framework, kit.mlp(kit.nn.Dropout(0.1), width=width), on_gpu) for _ in range(2))
    found = None
    try:
        kit.plain_step(by_hand, loss_fn, batch, kit.optimizer(by_hand))
    except (MemoryError, RuntimeError, OSError) as error:
        found = hr.device.explain(error)

    def train(model, **options):
        kit.seed()
        if on_gpu:
            scale = {"init_scale" if kit.is_torch else "init_loss_scaling": 64.0}  # no step is skipped
            options |= {"scaler": kit.lib.amp.GradScaler(**scale), "precision": "float16"}
        step = hr.device.Step(model, loss_fn, kit.optimizer(model), clip=1.0, **options)
        step(batch)
        return step

    before, step = kit.state(ours), train(ours)
    train(by_hand, micro_batch=step.micro_batch)
    figures = {
        "explained": found and {"gpu": found.gpu, "asked": found.asked, "in_use": found.in_use},
        "retries": step.retries,
        "moved": kit.difference(ours, before),
        "difference": kit.difference(ours, by_hand),
    }
    if on_gpu:
        figures["reserved"] = allocator_of(framework).max_memory_reserved()
        figures["late"] = hr.device.limit("2MiB")[framework]
    return figures


def plan(framework, on_gpu):
    from benchmarks.gpu_memory import prediction

    return prediction(framework, on_gpu, *(("ResNet-50", 32, 224) if on_gpu else ("ResNet-18", 4, 64)))


def jax_limit(framework, on_gpu):
    hr.device.limit("512MiB")
    import jax

    jax.numpy.zeros(1 << 20).block_until_ready()
    try:
        jax.numpy.zeros(1 << 28).block_until_ready()
    except Exception as error:
        return {"gpu": hr.device.explain(error).gpu, **jax.local_devices()[0].memory_stats()}
    return {}


if __name__ == "__main__":
    check, name, device = sys.argv[1:]
    print("\nRESULT " + json.dumps(globals()[check](name, device == "gpu")), flush=True)
