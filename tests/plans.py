"""A plan of every shape, for the suites that compare executors and ranks."""

import json
import time

from support import plain

import headrace as hr


def noisy(x):
    rng = hr.rng()
    if x % 7 == 0:
        time.sleep(0.001)
    return {"id": x, "big": rng.random(5000), "small": rng.integers(0, 9, 3), "name": f"n{x}"}


def fragile(x):
    if x % 5 == 0 or 10 <= x < 19:
        raise ValueError(x)
    return x


def jiggle(batch):
    return {**batch, "big": batch["big"] + hr.rng().random()}


def lucky(_):
    return hr.rng().random() < 0.7


def generate(context):
    yield from context.rng.permutation(29).tolist()


NUMBERS, STREAM = hr.Pipeline(range(29)), hr.Stream(generate, sharded=False)
PLANS = {
    "batches": (NUMBERS.shuffle().map(noisy).batch(4).map(jiggle), "raise"),
    "drop_last": (NUMBERS.map(noisy).shuffle().batch(4, drop_last=True), "raise"),
    "single samples": (NUMBERS[:9].shuffle().map(noisy), "raise"),
    "own collate": (NUMBERS.shuffle().map(noisy).batch(4, collate=list), "raise"),
    "sampled": (hr.concat(NUMBERS, NUMBERS.map(abs)).sample(range(58), 21).map(noisy).batch(4), "raise"),
    "shuffled batches": (hr.concat(*[NUMBERS[:9].shuffle().map(noisy).batch(4)] * 2).shuffle(), "raise"),
    "buckets": (NUMBERS.map(noisy).bucket(lambda x: 10 + x % 6, 60).map(jiggle), "raise"),
    "buckets, replaced": (NUMBERS.map(fragile).map(noisy).bucket(lambda x: 10 + x % 6, 60), "replace"),
    "drop": (NUMBERS.map(fragile).map(noisy).batch(4), "drop"),
    "replace": (NUMBERS.shuffle().map(fragile).map(noisy).batch(4), "replace"),
    "single drop": (NUMBERS[:12].map(fragile).map(noisy), "drop"),
    "single replace": (NUMBERS[:12].map(fragile).map(noisy), "replace"),
    "filtered": (NUMBERS[:12].shuffle().map(noisy).filter(lucky), "raise"),
    "filtered batches": (NUMBERS.shuffle().map(noisy).filter(lucky).batch(4), "raise"),
    "stream": (STREAM.shuffle(8).map(noisy).batch(4).map(jiggle), "raise"),
    "spilling stream": (STREAM.map(noisy).filter(lucky).shuffle(20).batch(4).filter(lucky), "raise"),
    "stream drop": (STREAM.map(fragile).map(noisy).batch(4, drop_last=True), "drop"),
    "single stream": (STREAM.map(fragile).map(noisy), "drop"),
}


def resume(loader, state):
    """In the state's own epoch, even if nothing is left of it."""
    loader.load_state_dict(json.loads(json.dumps(state)))
    loader.set_epoch(state["epoch"])


def read(loader, last_epoch=1):
    """Batches to the end of that epoch, with a marker at each end, and the state before each."""
    events, states = [], [loader.state_dict()]
    while loader.epoch <= last_epoch:
        for batch in loader:
            events.append(plain(batch))
            states.append(loader.state_dict())
        events.append("end")
        states.append(loader.state_dict())
    return events, states
