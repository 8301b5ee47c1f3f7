"""What the drop-ins add to their originals."""

import copy
import gc
import itertools
import json
import multiprocessing
import os
import pickle
import random
import threading
import time
import warnings
import zipfile

import numpy as np
import paddle
import psutil
import pytest
import torch
from support import MiB, kill_if_there, linux_only, notes, wait_until, worker_processes

import headrace as hr
import headrace.paddle
import headrace.torch


class Kit:
    def __init__(self, framework):
        self.framework = framework
        self.data = torch.utils.data if framework is torch else paddle.io
        self.Loader = (headrace.torch if framework is torch else headrace.paddle).DataLoader

    def loader(self, length, read, **options):
        methods = {"__len__": lambda _: length, "__getitem__": lambda _, i: read(i)}
        return self.Loader(type("Items", (self.data.Dataset,), methods)(), **options)

    def iterable(self, generate, **options):
        methods = {"__iter__": lambda _: generate()}
        return self.Loader(type("Items", (self.data.IterableDataset,), methods)(), **options)


@pytest.fixture(params=[torch, paddle], ids=["torch", "paddle"])
def kit(request, no_process_is_left):
    return Kit(request.param)


either = pytest.mark.parametrize("num_workers", [0, 2])


def lists(batches):
    return [batch.tolist() for batch in batches]


def speech(i):
    return np.full((161, 588 + 20 * i), i + 1, "f4"), list(range(i + 2))


@either
def test_case_c_is_explained(kit, num_workers):
    with pytest.raises(ValueError) as caught:
        list(kit.loader(4, speech, batch_size=2, num_workers=num_workers))
    assert str(caught.value).splitlines() == [
        "cannot stack field 0: sample 0 has shape (161, 588), sample 1 has (161, 608)",
        "  sample 0 is index 0",
        "  sample 1 is index 1",
        "  Only the last axis differs. To pad it, pass collate_fn=headrace.Pad().",
    ]


@either
@pytest.mark.parametrize("tensors", [False, True])
def test_case_c_is_padded(kit, num_workers, tensors):
    convert = (
        (torch.tensor if kit.framework is torch else paddle.to_tensor) if tensors else lambda value: value
    )
    loader = kit.loader(
        4,
        lambda i: tuple(map(convert, speech(i))),
        batch_size=2,
        num_workers=num_workers,
        collate_fn=hr.Pad(),
    )
    _, (x, y, x_lens, y_lens) = loader
    assert all(isinstance(part, kit.framework.Tensor) for part in (x, y, x_lens, y_lens))
    assert (x_lens.tolist(), y_lens.tolist()) == ([628, 648], [4, 5])
    assert y.tolist() == [[0, 1, 2, 3, 0], [0, 1, 2, 3, 4]]
    assert x[:, 160].tolist() == [[3] * 628 + [0] * 20, [4] * 648]


@either
def test_a_none_sample_is_named_unless_the_users_collate_takes_it(kit, num_workers):
    options = {
        "length": 4,
        "read": lambda i: None if i == 2 else i,
        "batch_size": 4,
        "num_workers": num_workers,
    }
    with pytest.raises(TypeError, match="the dataset returned None") as caught:
        list(kit.loader(**options))
    assert "index 2" in notes(caught.value)
    assert lists(kit.loader(**options, on_error="drop")) == [[0, 1, 3]]
    assert list(kit.loader(**options, collate_fn=lambda samples: [samples.count(None)])) == [[1]]


@either
def test_after_a_caught_error_the_next_batch_follows(kit, num_workers):
    class Local(Exception):
        pass

    def read(i):
        if i == 3:
            raise Local(i)
        return i

    batches = iter(kit.loader(8, read, batch_size=2, num_workers=num_workers))
    assert next(batches).tolist() == [0, 1]
    with pytest.raises(Local) as caught:
        next(batches)
    assert "the dataset failed on index 3" in notes(caught.value)
    assert lists(batches) == [[4, 5], [6, 7]]


@either
def test_substitutes_come_from_the_samplers_indices(kit, num_workers):
    batches = [[0], [2], [4], [6]]
    loader = kit.loader(
        99, lambda i: i + 0 // i, batch_sampler=batches, num_workers=num_workers, on_error="replace"
    )
    (first,), *rest = lists(loader)
    assert (first in (2, 4, 6), rest, loader.failures[0].index) == (True, batches[1:], 0)


@linux_only
def test_a_dead_worker_is_named_and_under_drop_restarts(kit):
    options = {
        "length": 12,
        "read": lambda i: os._exit(7) if i == 5 else i,
        "batch_size": 4,
        "num_workers": 2,
    }
    with pytest.raises(RuntimeError, match="exited with status 7") as caught:
        list(kit.loader(**options))
    assert "index 5" in notes(caught.value)
    assert lists(kit.loader(**options, on_error="drop")) == [[0, 1, 2, 3], [4, 6, 7], [8, 9, 10, 11]]


@linux_only
@pytest.mark.parametrize(
    ("limit", "words"), [("timeout", "DataLoader timed out after 1"), ("sample_timeout", "no result")]
)
def test_a_stuck_worker_is_named_with_its_stack(kit, limit, words):
    def stuck_here(i):
        time.sleep(1000 * (i == 3))
        return i

    with pytest.raises(TimeoutError, match=f"(?s){words}.*in stuck_here") as caught:
        list(kit.loader(8, stuck_here, batch_size=2, num_workers=2, **{limit: 1}))
    assert "index 3" in notes(caught.value)


def test_a_failing_worker_init_is_raised(kit):
    with pytest.raises(ZeroDivisionError) as caught:
        list(kit.loader(4, int, num_workers=2, worker_init_fn=lambda number: 1 / 0, on_error="drop"))
    assert "starting the worker process" in notes(caught.value)


@linux_only
@pytest.mark.parametrize("persistent", [False, True])
def test_killing_workers_at_random_moments_loses_nothing(kit, persistent):
    def read(i):
        time.sleep(0.001)
        return np.full(5000, i)

    loader, others = (
        kit.loader(40, read, batch_size=4, num_workers=2, persistent_workers=persistent),
        worker_processes(),
    )
    descriptors = []
    for seed in range(40):
        pick, batches = random.Random(seed), iter(loader)
        victim = pick.choice([child for child in worker_processes() if child not in others])
        killer = threading.Timer(pick.uniform(0, 0.04), kill_if_there, [victim])
        killer.start()
        assert [i for batch in batches for i in batch[:, -1].tolist()] == list(range(40))
        killer.join()
        descriptors.append(psutil.Process().num_fds())
    assert min(descriptors[-5:]) <= max(descriptors[:5])
    assert not loader.failures


@linux_only
def test_a_zip_archive_opened_before_the_fork_gives_the_right_data(kit, tmp_path):
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        for i in range(400):
            archive.writestr(str(i), bytes([i % 256]) * 20_000)
    with zipfile.ZipFile(tmp_path / "a.zip") as archive:
        loader = kit.loader(400, lambda i: archive.read(str(i))[-1], batch_size=50, num_workers=2)
        assert list(itertools.chain(*lists(loader))) == [i % 256 for i in range(400)]


@either
def test_the_budget_holds_and_batches_stay_valid(kit, num_workers):
    options = {
        "length": 40,
        "read": lambda i: np.full(MiB // 8, i),
        "batch_size": 4,
        "num_workers": num_workers,
    }
    loader = kit.loader(**options, memory="10MiB")
    batches = [time.sleep(0.02) or batch for batch in loader]
    stats = loader.stats()
    assert [batch[3, -1].item() for batch in batches] == list(range(3, 40, 4))
    assert (stats.samples, stats.memory_limit, stats.user_bytes // MiB) == (40, 10 * MiB, 40)
    assert 4 * MiB <= stats.peak_bytes <= 10 * MiB
    with pytest.raises(hr.BudgetError, match="a batch of 4 needs"):
        list(kit.loader(**options, memory="3MiB"))


@pytest.mark.parametrize("options", [{}, {"num_workers": 2}, {"num_workers": 1, "persistent_workers": True}])
def test_a_shuffled_epoch_resumes_from_every_step_and_leaves_the_generators_alone(kit, options):
    loader, events = kit.loader(10, int, batch_size=3, shuffle=True, **options), []
    for _ in range(2):
        state = loader.state_dict()
        for batch in loader:
            events.append((json.dumps(state), batch.tolist()))
            state = loader.state_dict()
            if len(events) % 4:
                torch.rand(1), np.random.rand()
    for step, (state, _) in enumerate(events):
        resumed = kit.loader(10, int, batch_size=3, shuffle=True, **options)
        resumed.load_state_dict(json.loads(state))
        generators = torch.get_rng_state().tolist(), np.random.get_state()[1:3][1]
        iter(resumed)
        assert lists(resumed) == [batch for _, batch in events[step : step // 4 * 4 + 4]]
        assert generators == (torch.get_rng_state().tolist(), np.random.get_state()[1:3][1])
        assert resumed.state_dict()["epoch"] == step // 4 + 1


def test_an_ended_worker_can_be_polled_as_a_start_in_another_thread_would(kit):
    earlier = set(multiprocessing.active_children())
    batches = iter(kit.loader(4, int, num_workers=1))
    children = set(multiprocessing.active_children()) - earlier
    assert len(list(batches)) == 4 and children
    assert wait_until(lambda: not any(psutil.pid_exists(child.pid) for child in children))
    assert not any(child.is_alive() for child in children)


def test_a_distributed_samplers_epoch_is_resumed(kit):
    def make():
        if kit.framework is torch:
            return kit.Loader(range(20), 2, sampler=torch.utils.data.DistributedSampler(range(20), 2, 1))
        return kit.Loader(
            range(20), batch_sampler=paddle.io.DistributedBatchSampler(range(20), 2, 2, 1, shuffle=True)
        )

    loader, resumed = make(), make()
    getattr(loader, "sampler", loader.batch_sampler).set_epoch(7)
    batches = iter(loader)
    next(batches)
    resumed.load_state_dict(loader.state_dict())
    assert lists(resumed) == lists(batches)


@either
def test_an_iterable_dataset_resumes_by_replay(kit, num_workers):
    def generate():
        info = kit.data.get_worker_info()
        return iter(range(info.id, 11, 2) if info else range(11))

    loader, resumed = (kit.iterable(generate, batch_size=2, num_workers=num_workers) for _ in range(2))
    batches = iter(loader)
    next(batches), next(batches)
    resumed.load_state_dict(loader.state_dict())
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert lists(resumed) == lists(batches) != []


@pytest.mark.parametrize("persistent", [False, True])
def test_where_paddle_has_no_workers_the_drop_in_gives_the_same_batches(monkeypatch, persistent):
    def epochs():
        np.random.seed(3)
        read = lambda i: (i, np.random.rand(), os.getpid() != parent)  # noqa: E731
        loader = Kit(paddle).loader(4, read, batch_size=2, num_workers=2, persistent_workers=persistent)
        return [[lists(batch) for batch in loader] for _ in range(1 + persistent)]

    parent = os.getpid()
    forked = epochs()
    monkeypatch.setattr("headrace.paddle.workers.PADDLE_HAS_WORKERS", False)
    assert epochs() == forked and forked[0][0][2] == [True, True]


def test_where_paddle_has_no_workers_what_needs_none_still_runs(monkeypatch):
    monkeypatch.setattr("headrace.paddle.workers.PADDLE_HAS_WORKERS", False)
    kit, lock = Kit(paddle), threading.Lock()
    with pytest.warns(UserWarning, match="cannot be pickled"):
        assert lists(kit.loader(2, lambda i: lock and i, batch_size=2, num_workers=2)) == [[0, 1]]
    installed = type("Toolkit", (paddle.io.TensorDataset,), {"__module__": "psutil"})([paddle.arange(2)])
    with pytest.warns(UserWarning, match="comes from psutil"):
        assert kit.Loader(paddle.io.Subset(installed, [0, 1]), num_workers=2).num_workers == 0
    with pytest.warns(UserWarning, match="each would repeat it"):
        assert lists(kit.iterable(lambda: iter(range(2)), batch_size=2, num_workers=2)) == [[0, 1]]


def test_persistent_workers_start_an_iterable_dataset_afresh(kit):
    loader = kit.iterable(lambda: iter(range(5)), batch_size=2, num_workers=1, persistent_workers=True)
    next(iter(loader))
    assert lists(loader) == lists(loader) == [[0, 1], [2, 3], [4]]


@pytest.mark.filterwarnings("ignore:this dataset does not ask")
def test_an_iterable_that_every_worker_repeats_is_refused(kit):
    batches = iter(kit.iterable(lambda: iter(range(9)), batch_size=3, num_workers=2))
    assert next(batches).tolist() == [0, 1, 2]
    with pytest.raises(ValueError, match=r"once per worker.*num_workers=1"):
        next(batches)


def test_an_iterable_that_draws_at_random_runs_with_one_warning(kit):
    loader = kit.iterable(lambda: iter([os.getpid()]), batch_size=1, num_workers=2)
    with pytest.warns(UserWarning, match="once per worker") as caught:
        assert len(lists(loader) + lists(loader)) == 4
    assert [warning.category for warning in caught].count(UserWarning) == 1


@either
def test_a_transposed_list_warns_once(kit, num_workers):
    loader = kit.loader(4, lambda i: (i, [i, 7, 8]), batch_size=2, num_workers=num_workers)
    with pytest.warns(UserWarning, match="field 1 is a list of numbers") as caught:
        assert [len(y) for _ in range(2) for _, y in loader] == [3] * 4
    assert [warning.category for warning in caught].count(UserWarning) == 1


@pytest.mark.parametrize("options", [{"memory": "much"}, {"on_error": "skip"}, {"max_failures": -1}])
def test_wrong_options_are_refused_at_once(kit, options):
    with pytest.raises(ValueError, match=next(iter(options))):
        kit.loader(4, int, **options)


def test_a_torch_loader_can_be_copied_and_pickled():
    loader = headrace.torch.DataLoader(range(4), 2, memory="3MiB")
    list(loader)
    for twin in (copy.copy(loader), copy.deepcopy(loader), pickle.loads(pickle.dumps(loader))):
        assert (lists(twin), twin.stats().samples, twin.stats().memory_limit) == (
            [[0, 1], [2, 3]],
            4,
            3 * MiB,
        )


@pytest.mark.parametrize("method", ["spawn", "forkserver"])
def test_torchs_other_start_methods(method):
    dataset = torch.utils.data.TensorDataset(torch.arange(6))
    loader = headrace.torch.DataLoader(dataset, 3, num_workers=1, multiprocessing_context=method)
    assert [x.tolist() for (x,) in loader] == [[0, 1, 2], [3, 4, 5]]


@either
def test_torch_reads_a_batch_in_one_call_where_the_dataset_can(num_workers):
    class Rows(torch.utils.data.Dataset):
        def __len__(self):
            return 4

        def __getitems__(self, indices):
            return [10 * i + len(indices) for i in indices]

    loader = headrace.torch.DataLoader(Rows(), 3, num_workers=num_workers, on_error="drop")
    assert (lists(loader), loader.stats().samples) == ([[3, 13, 23], [31]], 4)


class Table:
    """It reads a batch as one array, in which each row says how many were read with it."""

    def __init__(self, fail=lambda indices: 1 / (5 not in indices)):
        self.fail = fail

    def __len__(self):
        return 9

    def __getitems__(self, indices):
        self.fail(indices)
        return np.array([[i, len(indices)] for i in indices])


@either
def test_a_bad_row_of_a_batched_read_fails_alone(num_workers):
    def loader(on_error):
        options = {"num_workers": num_workers, "collate_fn": torch.from_numpy, "on_error": on_error}
        return headrace.torch.DataLoader(Table(), 4, **options)

    dropping = loader("drop")
    assert lists(dropping)[1:] == [[[4, 3], [6, 3], [7, 3]], [[8, 1]]]
    assert ([failure.index for failure in dropping.failures], dropping.stats().samples) == ([5], 8)
    replaced = lists(loader("replace"))[1]
    assert replaced[1][0] != 5 and replaced == [[4, 4], [replaced[1][0], 4], [6, 4], [7, 4]]
    with pytest.raises(ZeroDivisionError) as caught:
        list(loader("raise"))
    assert "failed on index 5," in notes(caught.value)


@linux_only
def test_a_row_that_kills_a_batched_read_fails_alone():
    table = Table(lambda indices: 5 in indices and os._exit(1))
    loader = headrace.torch.DataLoader(table, 4, num_workers=1, collate_fn=torch.from_numpy, on_error="drop")
    assert [i for batch in lists(loader) for i, _ in batch] == [0, 1, 2, 3, 4, 6, 7, 8]


def test_a_batched_reads_error_that_no_row_repeats_is_raised():
    errors = [OSError("once")]

    def fail(_):
        if errors:
            raise errors.pop()

    with pytest.raises(OSError, match="once"):
        list(headrace.torch.DataLoader(Table(fail), 4))


def test_batched_reads_draw_in_workers_what_the_originals_do():
    class Drawn(Table):
        def __getitems__(self, indices):
            return torch.rand(len(indices)).tolist()

    kinds = headrace.torch.DataLoader, torch.utils.data.DataLoader
    ours, theirs = (lists(kind(Drawn(), 3, num_workers=2, generator=torch.manual_seed(0))) for kind in kinds)
    assert ours == theirs


def test_a_batched_read_gets_what_its_sampler_gave_and_is_called_once():
    calls, batches = [], [[0, 1], [2], np.array([3, 4])]
    assert len(list(headrace.torch.DataLoader(Table(calls.append), batch_sampler=batches))) == 3
    assert calls[:2] == batches[:2] and len(calls) == 3 and calls[2] is batches[2]


@either
@pytest.mark.parametrize("bad", [None, (None, 0)])
def test_a_batch_that_collate_empties_is_called_empty(kit, num_workers, bad):
    def first_of(rows):
        return np.array(rows[0])

    def collate(samples):
        return first_of([sample for sample in samples if sample != bad])

    loader = kit.loader(
        4, lambda i: i if i < 2 else bad, batch_size=2, collate_fn=collate, num_workers=num_workers
    )
    with pytest.raises(IndexError) as caught:
        list(loader)
    assert all(words in notes(caught.value) for words in ("empty", 'on_error="drop"', "index 2"))


def test_persistent_workers_last_until_the_dataset_changes(kit):
    class Scaled(kit.data.Dataset):
        scale = 1

        def __len__(self):
            return 6

        def __getitem__(self, i):
            return np.array([i, self.scale, os.getpid(), random.getrandbits(60)])

    def epochs(scales):
        torch.manual_seed(0), np.random.seed(0)
        loader = kit.Loader(
            data := Scaled(), batch_size=6, shuffle=True, num_workers=1, persistent_workers=True
        )
        for data.scale in scales:
            (batch,) = loader
            yield batch.numpy().T.tolist()

    orders, scales, workers, draws = zip(*epochs([1, 1, 2, 2, 3]), strict=True)
    assert [scale[0] for scale in scales] == [1, 1, 2, 2, 3]
    assert [a == b for a, b in itertools.pairwise(workers)] == [True, False, True, False]
    assert len({draw[0] for draw in draws}) == 5
    assert list(orders) == [order for order, *_ in epochs([1] * 5)]


def test_a_loader_in_a_daemonic_process_names_its_argument(kit, monkeypatch):
    monkeypatch.setattr(multiprocessing.current_process(), "daemon", True)
    with pytest.raises(RuntimeError, match=r"daemonic process.*Pass num_workers=0"):
        iter(kit.loader(2, int, num_workers=1))
    assert lists(kit.loader(2, int)) == [[0], [1]]


@pytest.mark.parametrize("on_error", ["raise", "drop"])
def test_a_draw_between_iter_and_next_does_not_spoil_the_state(kit, on_error):
    loader, resumed = (kit.loader(20, int, batch_size=2, shuffle=True, on_error=on_error) for _ in range(2))
    batches = iter(loader)
    torch.rand(1), np.random.rand()
    next(batches)
    resumed.load_state_dict(loader.state_dict())
    assert lists(resumed) == lists(batches)


def test_a_samplers_length_is_not_needed(kit):
    class Unknown:
        def __iter__(self):
            return iter([[0], [1]])

        def __len__(self):
            raise AttributeError("not counted yet")

    loader = kit.loader(2, int, batch_sampler=Unknown())
    assert [(batch.item(), loader.state_dict()["position"]) for batch in loader] == [(0, 1), (1, 2)]


def test_an_iterator_that_lost_its_persistent_workers_says_so(kit):
    loader = kit.loader(4, int, num_workers=1, persistent_workers=True)
    older, newer = iter(loader), iter(loader)
    with pytest.raises(RuntimeError, match="newer iterator"):
        next(older)
    assert lists(newer) == [[0], [1], [2], [3]]


@either
def test_a_paddle_collate_may_reuse_its_buffer(num_workers):
    buffer = np.zeros(50_000)
    loader = headrace.paddle.DataLoader(
        range(4), num_workers=num_workers, collate_fn=lambda s: buffer.fill(s[0]) or buffer
    )
    assert [batch[0].item() for batch in list(loader)] == [0, 1, 2, 3]


@pytest.mark.parametrize("side", [4, 100])
def test_channels_last_survives_the_way_from_a_worker(side):
    images = torch.rand(2, 3, side, side).contiguous(memory_format=torch.channels_last)
    (batch,) = headrace.torch.DataLoader([0], num_workers=1, collate_fn=lambda _: images)
    assert (batch.stride(), batch.tolist()) == (images.stride(), images.tolist())


@linux_only
def test_a_fork_that_drops_a_loader_harms_neither_its_batches_nor_its_workers(kit):
    held = [kit.loader(8, lambda i: np.full(50_000, i), batch_size=2, num_workers=2, persistent_workers=True)]
    held += [batches := iter(held[0]), next(batches)]
    del batches
    if not (child := os.fork()):
        held.clear()
        gc.collect()
        os._exit(0)
    assert os.waitpid(child, 0)[1] == 0
    assert [batch[:, -1].tolist() for batch in (held[2], *held[1])] == [[0, 1], [2, 3], [4, 5], [6, 7]]


@pytest.mark.parametrize(
    ("odd", "error", "words"),
    [
        (lambda: 1 / 0, ZeroDivisionError, ""),
        (lambda: None, TypeError, ""),
        (lambda: [1, 2], ValueError, "cannot stack"),
    ],
)
def test_a_long_run_of_tiny_batches_still_names_its_errors(kit, odd, error, words):
    loader = kit.loader(6400, lambda i: odd() if i == 6000 else i, batch_size=64)
    batches = iter(loader)
    assert lists(itertools.islice(batches, 93)) == np.arange(93 * 64).reshape(93, 64).tolist()
    with pytest.raises(error) as caught:
        next(batches)
    assert words in str(caught.value)
    assert "index 6000" in f"{caught.value}{notes(caught.value)}"
    assert (len(list(batches)), loader.stats().samples) == (6, 6336)
