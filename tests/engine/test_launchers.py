"""Each launcher's variables, on a made-up machine with 64 cores, 8 GPUs and 64 GiB."""

import os
import sys
from types import SimpleNamespace

import psutil
import pytest

import headrace as hr
from headrace.core import host

GiB, CORES = 1 << 30, 64
PREFIXES = "SLURM_", "PADDLE_TRAINER", "PADDLE_LOCAL", "PADDLE_CURRENT", "OMPI_", "MPI_", "LOCAL_", "MASTER_"
NAMES = ["RANK", "WORLD_SIZE", "TORCHELASTIC_RUN_ID"]


def srun(rank, tasks="8", node=0):
    step = {"SLURM_STEP_TASKS_PER_NODE": tasks, "SLURM_TASKS_PER_NODE": tasks, "SLURM_NODEID": node}
    return step | {"SLURM_LOCALID": rank, "SLURM_CPUS_ON_NODE": CORES}


def torchrun(rank):
    own = {"LOCAL_WORLD_SIZE": 8, "TORCHELASTIC_RUN_ID": "none"}
    return own | {"LOCAL_RANK": rank, "RANK": rank, "WORLD_SIZE": 32}


def paddle_spawn(rank):
    endpoints = [f"10.0.0.{node}:{6170 + n}" for node in (1, 11) for n in range(8)]
    return {"PADDLE_CURRENT_ENDPOINT": endpoints[rank], "PADDLE_TRAINER_ENDPOINTS": ",".join(endpoints)}


def lightning(rank, nodes=1):
    master = "127.0.0.1" if nodes == 1 else "10.0.0.1"
    return {"LOCAL_RANK": rank, "NODE_RANK": 0, "WORLD_SIZE": 8 * nodes, "MASTER_ADDR": master}


def mpirun(rank):
    return {"OMPI_COMM_WORLD_LOCAL_SIZE": 8, "OMPI_COMM_WORLD_LOCAL_RANK": rank}


# Each rank's variables, and whether it is bound to cores of its own.
LAUNCHERS = {
    "torchrun": (torchrun, False),
    "torchrun under srun": (lambda rank: srun(0, "1(x4)") | torchrun(rank), False),
    "two torchruns under srun": (
        lambda rank: srun(0, "2") | torchrun(rank % 4) | {"LOCAL_WORLD_SIZE": 4},
        False,
    ),
    "paddle.distributed.launch": (lambda rank: {"PADDLE_LOCAL_SIZE": 8}, False),
    "paddle.distributed.spawn": (paddle_spawn, False),
    "Lightning": (lightning, False),
    "Lightning on four nodes": (lambda rank: lightning(rank, 4), False),
    "Lightning in one task of srun": (lambda rank: srun(0, "1") | lightning(rank), False),
    "srun": (srun, False),
    "srun with binding": (srun, True),
    "srun on uneven nodes": (lambda rank: srun(rank, "2(x3),8,4", node=3), True),
    "mpirun": (mpirun, False),
    "mpirun with binding": (mpirun, True),
    "MPICH": (lambda rank: {"MPI_LOCALNRANKS": 8}, True),
}


@pytest.fixture
def become(tmp_path, monkeypatch):
    """Gives this process those variables and cores. Its parent has `parents`, or else the same."""
    (tmp_path / "dev").mkdir()
    for name in ("nvidiactl", *(f"nvidia{n}" for n in range(8))):
        (tmp_path / "dev" / name).touch()
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(total=64 * GiB))
    monkeypatch.setattr(os, "cpu_count", lambda: CORES)
    monkeypatch.setattr(host, "_cgroup_folders", lambda *_: ())

    def become(variables, cores=CORES, parents=None):
        for name in [name for name in os.environ if name.startswith(PREFIXES)] + NAMES:
            monkeypatch.delenv(name, raising=False)
        for name, value in variables.items():
            monkeypatch.setenv(name, str(value))

        def affinity(process):
            return range(parents if process and parents else cores)

        monkeypatch.setattr(os, "sched_getaffinity", affinity, raising=False)
        monkeypatch.setattr(os, "getppid", lambda: 1)  # Wine's first process has no parent
        return host.default_budget(tmp_path), host.default_workers(tmp_path)

    return become


@pytest.mark.parametrize("name", LAUNCHERS)
def test_eight_ranks_together_take_the_default_budget_and_the_machines_cores(become, name):
    variables, is_bound = LAUNCHERS[name]
    alone, _ = become({})
    budgets, workers = zip(
        *(become(variables(r), CORES // 8 if is_bound else CORES) for r in range(8)), strict=True
    )
    assert sum(budgets) == alone == 16 * GiB
    assert workers == (8,) * 8


def test_ranks_share_only_the_cores_that_their_launcher_was_given(become):
    assert become(torchrun(0), cores=16)[1] == 2
    assert become(srun(0) | {"SLURM_CPUS_ON_NODE": 16}, cores=16)[1] == 2
    assert become(torchrun(0), cores=32, parents=CORES)[1] == 8  # bound to its NUMA node


@pytest.mark.parametrize(
    "variables",
    [
        {"SLURM_TASKS_PER_NODE": 64, "SLURM_CPUS_ON_NODE": 64},  # a batch script without srun
        {"RANK": 3, "WORLD_SIZE": 16, "MASTER_ADDR": "10.0.0.1"},  # one on each node
        torchrun(0) | {"LOCAL_WORLD_SIZE": 1},
        srun(0, "1(x16)") | {"SLURM_NTASKS": 16, "WORLD_SIZE": 16, "LOCAL_RANK": 0},
    ],
)
def test_a_rank_that_is_alone_on_its_machine_divides_nothing(become, variables):
    assert become(variables) == (16 * GiB, 16)


def test_a_process_group_counts_where_torchs_spawn_sets_no_variable(become, monkeypatch):
    answers = {"is_available": True, "is_initialized": True, "get_rank": 0, "get_world_size": 8}
    group = SimpleNamespace(**{name: lambda value=value: value for name, value in answers.items()})
    monkeypatch.setitem(sys.modules, "torch.distributed", group)
    assert become({"MASTER_ADDR": "localhost"}) == (2 * GiB, 8)


def test_a_loader_that_was_made_before_lightning_started_the_ranks_takes_only_its_share(become):
    become({})
    with hr.Loader(hr.Pipeline(range(4))) as loader:
        assert (loader.stats().memory_limit, loader.stats().workers) == (16 * GiB, 16)
        become(lightning(0))
        assert list(loader) == [0, 1, 2, 3]
        assert (loader.stats().memory_limit, loader.stats().workers) == (2 * GiB, 8)


@pytest.mark.parametrize("step", [1, -1])
def test_variables_that_count_nodes_give_way_to_the_launchers(become, step):
    of_nodes, own = [("RANK", "WORLD_SIZE"), ("PADDLE_TRAINER_ID", "PADDLE_TRAINERS_NUM")][::step]
    batches = []
    for trainer in range(2):
        become(dict(zip((*of_nodes, *own), (0, 2, trainer, 16), strict=True)))
        batches.append(list(hr.Loader(hr.Pipeline(range(32)), executor="inline")))
    assert batches == [[0, 16], [1, 17]]


def test_torchruns_variables_come_before_a_clusters_of_the_same_size(become):
    for rank in range(2):
        become(torchrun(rank) | {"WORLD_SIZE": 2, "PADDLE_TRAINER_ID": 1, "PADDLE_TRAINERS_NUM": 2})
        assert list(hr.Loader(hr.Pipeline(range(2)), executor="inline")) == [rank]
