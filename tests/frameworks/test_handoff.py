import gc

import jax
import numpy as np
import paddle
import pytest
import torch
from support import MiB, notes

import headrace as hr

TYPES = {"paddle": paddle.Tensor, "torch": torch.Tensor, "jax": jax.Array}
each_framework = pytest.mark.parametrize("to", TYPES)


def address(tensor):
    return tensor.unsafe_buffer_pointer() if isinstance(tensor, jax.Array) else tensor.data_ptr()


def values(tensor):
    return np.array(tensor if isinstance(tensor, jax.Array) else tensor.cpu().numpy())


def images(count):
    return hr.Pipeline(range(count)).map(
        lambda x: {"image": np.full((3, 128, 128), x, "f4"), "id": x, "name": "a"}
    )


@each_framework
def test_batches_are_handed_over_without_a_copy(to):
    made = []
    plan = images(4).batch(4).map(lambda batch: made.append(batch["image"].ctypes.data) or batch)
    (batch,) = hr.Loader(plan, to=to, executor="threads")
    assert isinstance(batch["image"], TYPES[to])
    assert address(batch["image"]) == made[0]
    assert (values(batch["id"]).tolist(), batch["name"]) == ([0, 1, 2, 3], ["a"] * 4)


@each_framework
@pytest.mark.parametrize("device", [None, "cpu"])
def test_tensors_stay_valid_and_then_free_their_buffers(to, device):
    with hr.Loader(images(60).batch(2), to=to, device=device, memory="2MiB") as loader:
        kept = [batch["image"] for batch in loader]
    assert [set(values(tensor)[1].flat) for tensor in kept] == [{x} for x in range(1, 60, 2)]
    assert loader.stats().user_bytes > 10 * MiB
    del kept
    gc.collect()
    jax.device_put(0)  # JAX lets go of host arrays at its next call
    assert loader.stats().user_bytes == 0


@each_framework
def test_awkward_arrays_arrive_with_their_values(to):
    arrays = [
        np.arange(6, dtype="f4")[::-1],
        np.arange(6, dtype=">i4"),
        np.broadcast_to(np.float32(2), (2, 3)),
        np.arange(6, dtype="i4").reshape(2, 3).T,
        np.array([1, 60_000], np.uint16),
        np.array([True, False]),
        np.zeros((0, 4), "f4"),
        np.array(1.5, "f4"),
        np.float32(2.5),
    ]
    tensors = hr.Loader(hr.Pipeline([0]).batch(1).map(lambda _: arrays), to=to).peek()
    assert all(isinstance(tensor, TYPES[to]) for tensor in tensors)
    assert [values(tensor).tolist() for tensor in tensors] == [array.tolist() for array in arrays]


@each_framework
@pytest.mark.parametrize("make", [torch.full, paddle.full, jax.numpy.full])
@pytest.mark.parametrize("length", [2, 20_000])
def test_samples_may_be_any_frameworks_tensors(to, make, length):
    batch = hr.Loader(hr.Pipeline([1.0, 2.0]).map(lambda x: make([length], x)).batch(2), to=to).peek()
    assert isinstance(batch, TYPES[to])
    assert values(batch)[:, -1].tolist() == [1, 2]


@pytest.mark.parametrize(
    ("ones", "keeps"),
    [
        (torch.ones, lambda tensor, long: tensor.untyped_storage().nbytes() > 4096),
        (paddle.ones, lambda tensor, long: tensor._is_shared_buffer_with(long)),
    ],
)
def test_a_short_slice_does_not_keep_its_long_tensor(ones, keeps):
    long = ones([MiB])
    assert keeps(long[:10], long)
    loader = hr.Loader(hr.Pipeline(range(8)).map(lambda _: long[:10]).batch(8, collate=list), memory="1MiB")
    assert not any(keeps(tensor, long) for tensor in loader.peek())


@pytest.mark.parametrize("half", [torch.ones(3).bfloat16(), paddle.ones([3]).astype("bfloat16")])
def test_bfloat16_samples_become_float32(half):
    batch = hr.Loader(hr.Pipeline([half, half]).batch(2)).peek()
    assert (batch.dtype, batch.tolist()) == (np.float32, [[1, 1, 1]] * 2)


def test_integers_that_jax_would_wrap_are_refused_at_their_place():
    batches = iter(hr.Loader(hr.Pipeline([{"id": 1}, {"id": 2**40}]).batch(1), to="jax", device="cpu"))
    assert next(batches)["id"].tolist() == [1]
    with pytest.raises(OverflowError, match="jax_enable_x64") as caught:
        next(batches)
    assert "field 'id'" in notes(caught.value)


def test_jax_batches_go_to_the_chosen_device_or_sharding():
    second = jax.devices("cpu")[1]
    batches = list(hr.Loader(images(12).batch(2), to="jax", device="cpu:1"))
    assert [(b["image"].devices(), int(b["image"][0].max())) for b in batches] == [
        ({second}, x) for x in range(0, 12, 2)
    ]
    assert hr.Loader(images(2).batch(2), to="jax", device=by_rows()).peek()["image"].sharding == by_rows()


def test_torchs_global_generator_in_a_threaded_map_warns():
    with pytest.warns(UserWarning, match="global generator of torch"):
        list(hr.Loader(hr.Pipeline(range(4)).map(lambda _: torch.rand(1)).batch(2), executor="threads"))


# Asking starts JAX's threads, which the tests that fork can do without.
HAS_GPU = {
    "torch": torch.cuda.is_available,
    "paddle": paddle.device.cuda.device_count,
    "jax": lambda: jax.default_backend() == "gpu",
}


@each_framework
def test_a_missing_gpu_is_refused_at_once(to):
    if HAS_GPU[to]():
        pytest.skip("there is one")
    with pytest.raises(ValueError, match=r"CUDA|no device"):
        hr.Loader(images(2), to=to, device="cuda" if to == "torch" else "gpu")


@pytest.mark.parametrize("device", [paddle.CPUPlace(), paddle.ones([1]).cpu().place, "CPU"])
def test_paddle_takes_every_kind_of_place(device):
    assert hr.Loader(images(2).batch(2), to="paddle", device=device).peek()["id"].place.is_cpu_place()


def test_an_unknown_place_is_refused_at_once():
    with pytest.raises(ValueError, match="device"):
        hr.Loader(images(2), to="paddle", device="abacus:0")


def by_rows():
    mesh = jax.sharding.Mesh(np.array(jax.devices("cpu")), ("data",))
    return jax.sharding.NamedSharding(mesh, jax.sharding.PartitionSpec("data"))


def test_a_batch_that_jaxs_devices_cannot_divide_is_filled_up_with_flagged_samples():
    whole, short = hr.Loader(images(7).batch(4), to="jax", device=by_rows())
    assert "is_padding" not in whole and short["image"].sharding == by_rows()
    assert short["id"].tolist() == values(short["image"])[:, 0, 0, 0].tolist() == [4, 5, 6, 4]
    assert (short["is_padding"].tolist(), short["name"]) == ([False, False, False, True], ["a"] * 4)


def test_one_that_cannot_carry_flags_says_what_to_do():
    with pytest.raises(ValueError, match=r"need 4 rows, but this batch has 3.*drop_last=True"):
        list(hr.Loader(hr.Pipeline(range(7)).batch(4), to="jax", device=by_rows()))
