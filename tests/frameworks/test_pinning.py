"""Pinning, against a stand-in for CUDA's driver that counts the calls and checks them."""

import contextlib
import gc
import itertools
import threading
from collections import defaultdict
from types import SimpleNamespace

import numpy as np
import pytest
from support import KiB, MiB, linux_only, run_script, wait_until

import headrace as hr
from headrace.engine.memory import pins
from headrace.engine.output import cuda
from headrace.engine.output.handoff import Handoff

GPU = 3
NO_CONTEXT, OUT_OF_MEMORY, ALREADY_PINNED, NOT_PINNED = 201, 2, 712, 713


class Driver:
    def __init__(self):
        self.pinned, self.pins, self.faults, self.lock = {}, 0, [], None
        self.most_pins, self.refuses_to_unpin = None, False
        self.contexts = defaultdict(list)

    def cuInit(self, flags):
        return 0

    def cuDeviceGet(self, device, number):
        device.contents.value = number
        return 0

    def cuDevicePrimaryCtxRetain(self, context, device):
        context.contents.value = 100 + device.value
        return 0

    def cuCtxPushCurrent_v2(self, context):
        self.contexts[threading.get_ident()].append(context.value)
        return 0

    def cuCtxPopCurrent_v2(self, context):
        self.contexts[threading.get_ident()].pop()
        return 0

    def cuMemHostRegister_v2(self, address, size, flags):
        if self.pins == self.most_pins:
            return OUT_OF_MEMORY
        if address.value in self.pinned:
            return self._fault("pinned twice", ALREADY_PINNED)
        self.pins, self.pinned[address.value] = self.pins + 1, size.value
        return self._status()

    def cuMemHostUnregister(self, address):
        if self.refuses_to_unpin:
            return NOT_PINNED
        status = self._status()
        return status if self.pinned.pop(address.value, None) else self._fault("not pinned", NOT_PINNED)

    def _status(self):
        if self.lock._is_owned():
            self._fault("called under the budget's lock", 0)
        is_set = self.contexts[threading.get_ident()] == [100 + GPU]
        return 0 if is_set else self._fault("called without its device", NO_CONTEXT)

    def _fault(self, text, status):
        self.faults.append(text)
        return status


class Copying(Handoff):
    overlaps = True

    def __init__(self, driver):
        self.pinner, self._driver, self.pageable = cuda.Gpu(GPU), driver, 0

    def owns(self, tensor):
        return False

    def wrap(self, array):
        return array

    def send(self, tensor):
        start, ranges = tensor.ctypes.data, list(self._driver.pinned.items())
        is_pinned = any(at <= start and start + tensor.nbytes <= at + size for at, size in ranges)
        self.pageable += tensor.nbytes >= 64 * KiB and not is_pinned
        return tensor.copy()


@pytest.fixture
def driver(monkeypatch):
    driver = Driver()
    monkeypatch.setattr(cuda, "driver", lambda: driver)
    yield driver
    gc.collect()
    assert wait_until(lambda: not driver.pinned)
    assert driver.faults == []


def to_stand_in(driver, plan, **options):
    loader = hr.Loader(plan, **{"workers": 2, "executor": "threads"} | options)
    loader._handoff, driver.lock = Copying(driver), loader._resources.budget.lock
    return loader


def clips(lengths):
    return hr.Pipeline(list(enumerate(lengths))).map(lambda each: np.full((80, each[1]), each[0], "f4"))


def padded(samples):
    return hr.Pad()(samples)


def contents(batches):
    return [(features[:, 0, 0].tolist(), features.shape, lengths.tolist()) for features, lengths in batches]


@pytest.mark.parametrize(
    ("executor", "collate", "longest"),
    [("threads", hr.Pad(), 2400), ("threads", hr.Pad(), 500), ("auto", hr.Pad(), 800), ("auto", padded, 800)],
)
def test_200_padded_batches_pin_fewer_than_15_blocks(driver, executor, collate, longest):
    lengths = np.random.default_rng(0).integers(longest // 4, longest, (200, 2)).tolist()
    plan = clips([length for pair in lengths for length in pair]).batch(2, collate=collate)
    with to_stand_in(driver, plan, memory="64MiB", executor=executor) as loader:
        found = contents(loader)
    assert found == [([2 * n, 2 * n + 1], (2, 80, max(pair)), pair) for n, pair in enumerate(lengths)]
    assert 0 < driver.pins < 15 and loader._handoff.pageable == 0


def test_batches_of_one_size_get_blocks_of_just_that_size(driver):
    with to_stand_in(driver, clips([256] * 82).batch(4), memory="64MiB") as loader:
        assert sum(map(len, loader)) == 82
        assert set(driver.pinned.values()) == {4 * 80 * 256 * 4}


def test_blocks_that_give_way_are_unpinned_outside_the_lock_and_the_budget_holds(driver):
    plan = clips([200 + 8 * n for n in range(200)]).batch(4, collate=hr.Pad())
    with to_stand_in(driver, plan, memory="8MiB") as loader:
        found = contents(loader)
        assert wait_until(lambda: sum(driver.pinned.values()) <= 8 * MiB)
        assert driver.pins > len(driver.pinned)
    assert found == contents(plan) and loader.stats().peak_bytes <= 8 * MiB


def test_a_failed_pin_warns_once_and_the_batches_still_come(driver):
    driver.most_pins, plan = 1, clips([256] * 80).batch(4, collate=hr.Pad())
    with to_stand_in(driver, plan) as loader, pytest.warns(UserWarning, match="CUDA error 2") as caught:
        assert contents(loader) == contents(loader) == contents(plan)
    assert len(caught) == 1 and loader._handoff.pageable > 0


def test_memory_that_could_not_be_unpinned_is_reported_and_stays_mapped(driver, caplog):
    driver.refuses_to_unpin = True
    with to_stand_in(driver, clips([256] * 4).batch(4)) as loader:
        list(loader)
    assert wait_until(lambda: "CUDA error 713, so 327680 bytes stay pinned" in caplog.text)
    (pin,) = pins._pins
    assert driver.pinned.pop(pin._memory.ctypes.data) == pin._memory.nbytes
    pins._pins.clear()


def test_paddle_copies_and_waits_with_its_own_gpu_current_and_never_synchronizes(driver, monkeypatch):
    paddle, calls = pytest.importorskip("paddle"), []

    def noting(name, result=lambda *_, **__: None):
        def call(*arguments, **keywords):
            calls.append((name, driver.contexts[threading.get_ident()][:]))
            return result(*arguments, **keywords)

        return call

    class GenericPlace:
        def __str__(self):
            return f"Place(gpu:{GPU})"

    is_done = itertools.cycle([False, True])
    stream = SimpleNamespace(wait_stream=noting("wait_stream"), query=noting("query", is_done.__next__))
    monkeypatch.setattr(paddle, "is_compiled_with_cuda", lambda: True)
    monkeypatch.setattr(paddle, "CUDAPlace", lambda gpu: ("CUDAPlace", gpu))
    monkeypatch.setattr(paddle.device.cuda, "device_count", lambda: 4)
    monkeypatch.setattr(paddle.device, "Stream", {("CUDAPlace", GPU): stream}.__getitem__)
    monkeypatch.setattr(paddle.device, "current_stream", {("CUDAPlace", GPU): None}.__getitem__)
    monkeypatch.setattr(paddle.device, "stream_guard", contextlib.nullcontext)
    monkeypatch.setattr(paddle.Tensor, "cuda", noting("copy", lambda tensor, gpu, blocking: tensor.clone()))
    with hr.Loader(
        clips([256] * 4).batch(4), to="paddle", device=GenericPlace(), executor="inline"
    ) as loader:
        driver.lock = loader._resources.budget.lock
        assert [batch.numpy()[:, 0, 0].tolist() for batch in loader] == [[0, 1, 2, 3]]
    assert calls == [(name, [100 + GPU]) for name in ("wait_stream", "copy", "query", "query")]
    assert driver.pins == 1


@linux_only
def test_a_forked_child_lacks_idle_pinned_blocks_but_has_the_batches_that_were_kept(tmp_path):
    script = """
    sys.path[:0] = sys.argv[1:]
    from frameworks.test_pinning import Driver, clips, cuda, to_stand_in

    def is_mapped(address):
        ranges = (line.split()[0].split("-") for line in open("/proc/self/maps"))
        return any(int(start, 16) <= address < int(end, 16) for start, end in ranges)

    driver, kept = Driver(), []
    cuda.driver = lambda: driver
    plan = clips([256] * 40).batch(4).map(lambda batch: kept.append(batch) or batch)
    list(loader := to_stand_in(driver, plan))
    kept[:] = [batch for batch in kept if batch[0, 0, 0] == 8]
    before = len(driver.pinned)
    if not os.fork():
        right = kept[0][:, 0, 0].tolist() == [8, 9, 10, 11] and not any(map(is_mapped, driver.pinned))
        loader.close(), kept.clear()
        sys.exit(0 if right else 1)
    answer(status=os.wait()[1], before=before, after=len(driver.pinned), faults=driver.faults)
    """
    found = run_script(tmp_path, script, __file__.rsplit("/", 2)[0])
    assert (found["status"], found["faults"]) == (0, [])
    assert found["after"] == found["before"] - 1 > 0


def test_room_to_grow_never_makes_a_batch_too_large(driver):
    def sample(sizes):
        return tuple(np.zeros(size * KiB, np.uint8) for size in sizes)

    plan = hr.Pipeline([(300, 100)] * 8 + [(310, 650)] * 24).map(sample).batch(8)
    with to_stand_in(driver, plan, memory="9MiB", workers=1) as loader:
        assert [batch[1].shape[1] // KiB for batch in loader] == [100, 650, 650, 650]
