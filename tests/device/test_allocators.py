"""`explain` and `limit`."""

import contextlib
import os
from types import SimpleNamespace

import numpy as np
import pytest
from device.kits import Kit, step_for
from support import run_script

import headrace as hr

GiB = 1 << 30
TORCH_ON_A_GPU = (
    "CUDA out of memory. Tried to allocate 1.50 GiB. GPU 1 has a total capacity of 16.00 GiB of which "
    "512.00 MiB is free. Of the allocated memory 9.00 GiB is allocated by PyTorch, and 6.00 GiB is reserved "
    "by PyTorch but unallocated."
)
PADDLE_ON_A_GPU = (
    "ResourceExhaustedError: \n\nOut of memory error on GPU 0. Cannot allocate 1.250000GB memory on GPU 0, "
    "15.500000GB memory has been allocated and available memory is only 512.000000MB."
)


@pytest.mark.parametrize("name", ["paddle", "torch", "jax", None])
def test_each_librarys_real_failure_is_read(name):
    library = pytest.importorskip({"jax": "jax.numpy", None: "numpy"}.get(name, name))
    with pytest.raises((MemoryError, RuntimeError)) as caught:
        np.asarray(library.zeros([1 << 48], dtype=library.float32))
    found = hr.device.explain(caught.value)
    assert (found.framework, found.asked) == (name, 1 << 50)
    assert 0 < found.in_use < found.capacity
    assert "Check the shapes" in str(found)


def test_a_gpus_message_from_a_log():
    found = hr.device.explain(TORCH_ON_A_GPU)
    assert (found.gpu, found.asked, found.in_use, found.reserved) == (1, 1.5 * GiB, 9 * GiB, 15 * GiB)
    assert "6 GiB is reserved but unused" in found.advice[0]
    found = hr.device.explain(PADDLE_ON_A_GPU)
    assert (found.framework, found.asked, found.free, found.capacity) == (
        "paddle",
        1.25 * GiB,
        GiB / 2,
        16 * GiB,
    )
    assert hr.device.explain(PADDLE_ON_A_GPU.replace("000MB", "000kB")).free == 512 << 10


def test_paddle_1s_log_line():
    found = hr.device.explain(
        "W0412 legacy_allocator.cc:201] Cannot allocate 1.500000GB in GPU 2, available 96.250000MBtotal "
        "11811160064GpuMinChunkSize 256.000000BGpuMaxChunkSize 0.000000BGPU memory used: 0.000000B"
    )
    assert (found.framework, found.gpu) == ("paddle", 2)
    assert (found.asked, found.free, found.capacity) == (1.5 * GiB, 96.25 * (1 << 20), 11 * GiB)


@pytest.mark.usefixtures("quick_collections")
@pytest.mark.parametrize(
    ("message", "gpu"),
    [
        ("could not create a primitive", None),
        ("could not execute a primitive", None),
        ("posix_memalign failed:Cannot allocate memory (12)", None),
        ("(External) CUDA error(2), out of memory. (at ../paddle/phi/backends/gpu/cuda/cuda_info.cc:259)", 0),
        ("Triton Error [CUDA]: out of memory", 0),
        ("ncclUnhandledCudaError: Call to CUDA function failed.\nCuda failure 2 'out of memory'", 0),
        ("NCCL error\nLast error:\nFailed to CUDA calloc 10485760 bytes", 0),
        ("cuFFT error: CUFFT_ALLOC_FAILED", 0),
        ("cusolver error: CUSOLVER_STATUS_ALLOC_FAILED, when calling `cusolverDnCreate(handle)`", 0),
    ],
)
def test_a_librarys_own_words_are_retried_and_explained(message, gpu, monkeypatch):
    def loss_fn(model, batch):
        if len(batch["x"]) > 2:
            raise RuntimeError(message)
        return kit.loss_fn(model, batch)

    kit = Kit("torch")
    monkeypatch.setattr(kit.lib.backends.mkldnn, "enabled", True)
    step = step_for(kit, kit.mlp(), loss_fn)
    step(kit.batch(4))
    assert (step.retries, step.micro_batch, hr.device.explain(message).gpu) == (1, 2, gpu)
    assert not ("primitive" in message and kit.lib.backends.mkldnn.enabled)


def test_a_gpus_error_comes_with_the_flags_and_says_what_is_unknown(monkeypatch):
    Kit("paddle")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    text = str(hr.device.explain(MemoryError(PADDLE_ON_A_GPU)))
    assert "FLAGS_fraction_of_gpu_memory_to_use=0.92" in text
    assert "What other processes hold is unknown" in text


def test_other_processes_are_named():
    found = hr.device.Explanation("torch", 0, asked=GiB, other_processes={os.getpid(): 3 * GiB})
    assert f"({os.getpid()})" in str(found)
    assert "Other processes hold 3 GiB" in found.advice[0]


@pytest.mark.parametrize(
    "error",
    [
        RuntimeError("shapes differ"),
        hr.BudgetError("a batch needs 2 GiB"),
        "could not create a primitive descriptor for the matmul primitive",
        "CUDA error(209), no kernel image is available",
        "out of resource: shared memory, Required: 131072, Hardware limit: 101376",
        "cuFFT error: CUFFT_INVALID_SIZE",
    ],
)
def test_another_error_is_refused(error):
    with pytest.raises(ValueError, match="not an out-of-memory error"):
        hr.device.explain(error)


@pytest.mark.parametrize("memory", [12, "much", 0])
def test_a_limit_needs_a_size(memory):
    with pytest.raises(ValueError, match="memory must be"):
        hr.device.limit(memory)


def test_a_limit_reaches_frameworks_imported_later_and_says_when_it_does_not_hold(tmp_path):
    script = """
        import re, warnings

        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            hr.device.limit("12GiB")
            imported = sorted({"paddle", "torch", "jax"} & set(sys.modules))
            import jax, paddle, torch
            jax.numpy.zeros(1)
            late = hr.device.limit("1GiB")
        answer(
            imported=imported,
            flags=paddle.get_flags(["FLAGS_gpu_memory_limit_mb", "FLAGS_allocator_strategy"]),
            preallocate=os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"],
            late=late,
            warned=re.findall(r"does not hold for (\\w+)", " ".join(str(w.message) for w in caught)),
        )
    """
    settings = {
        "CUDA_VISIBLE_DEVICES": "",
        "FLAGS_allocator_strategy": "naive_best_fit",
        "JAX_PLATFORMS": "cpu",
    }
    found = run_script(tmp_path, script, env=os.environ | settings)
    assert (found["imported"], found["preallocate"]) == ([], "false")
    assert found["flags"] == {"FLAGS_gpu_memory_limit_mb": 12288, "FLAGS_allocator_strategy": "auto_growth"}
    assert "too late" in found["late"]["jax"]
    assert all("sees no GPU" in found["late"][name] for name in ("paddle", "torch"))
    assert found["warned"] == ["jax", "paddle", "torch", "paddle", "torch", "jax"]


@pytest.mark.parametrize(
    ("variables", "capped"),
    [
        ({}, [0, 1, 2, 3]),
        ({"LOCAL_WORLD_SIZE": "4", "LOCAL_RANK": "2"}, [2]),
        ({"LOCAL_WORLD_SIZE": "2", "LOCAL_RANK": "1"}, [0, 1, 2, 3]),  # it may have any of them
    ],
)
def test_torchs_limit_keeps_the_current_gpu_and_a_rank_leaves_the_others_alone(
    variables, capped, monkeypatch
):
    """The stand-in leaves the GPU current, as older releases do."""
    from headrace.torch.device import allocator

    current, fractions = [1], {}

    @contextlib.contextmanager
    def device(gpu):
        before, current[0] = current[0], gpu
        yield
        current[0] = before

    def set_fraction(fraction, gpu):
        fractions[gpu], current[0] = fraction, gpu

    cuda = SimpleNamespace(
        device=device,
        device_count=lambda: 4,
        get_device_properties=lambda _: SimpleNamespace(total_memory=16 * GiB),
        set_per_process_memory_fraction=set_fraction,
        memory_reserved=lambda _: 0,
        is_initialized=bool,
        _lazy_call=lambda call: call(),
    )
    monkeypatch.setattr(allocator, "torch", SimpleNamespace(cuda=cuda))
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    allocator.limit(4 * GiB)
    assert (fractions, current) == (dict.fromkeys(capped, 0.25), [1])
