"""A Ray cluster of several nodes on this machine, which contacts nothing else."""

from __future__ import annotations

import contextlib
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from unittest import mock

from benchmarks.loopback import require_isolation

NODE = {"node_ip_address": "127.0.0.1", "num_cpus": 1, "object_store_memory": 100_000_000}


@contextlib.contextmanager
def cluster_of(nodes: int) -> Iterator[Any]:
    require_isolation()
    with tempfile.TemporaryDirectory(prefix="ray", ignore_cleanup_errors=True) as home:
        # Told which provider it runs on, Ray does not ask the clouds' metadata addresses.
        Path(home, "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
        with mock.patch.dict(os.environ, HOME=home, RAY_TMPDIR=home):
            import ray
            from ray.cluster_utils import Cluster

            head = {**NODE, "include_dashboard": False, "no_monitor": True}
            cluster = Cluster(initialize_head=True, head_node_args=head)
            try:
                for _ in range(nodes - 1):
                    cluster.add_node(**NODE)
                ray.init(address=cluster.address, _node_ip_address="127.0.0.1", log_to_driver=False)
                yield cluster
            finally:
                ray.shutdown()
                cluster.shutdown()
