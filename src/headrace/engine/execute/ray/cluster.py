"""The Ray cluster that one section's maps run on."""

from __future__ import annotations

import contextlib
import os
import secrets
import signal
import threading
from dataclasses import replace
from time import monotonic
from typing import Any

from headrace.engine.execute.code import Code
from headrace.engine.execute.ray import node
from headrace.engine.execute.ray.transport import RayTransport
from headrace.engine.execute.shipment import ship
from headrace.engine.execute.transport import Transport, Workers

# One task runs on a CPU while another's result travels.
_TASKS_PER_CPU, _MOST_DEFAULT_TASKS = 2, 64
_connecting = threading.Lock()


def connect() -> Any:
    """The `ray` module, joined to a cluster. It never starts one, as `ray.init()` alone would."""
    try:
        import ray
    except ModuleNotFoundError as error:
        if error.name != "ray":
            raise
        raise ModuleNotFoundError('executor="ray" needs Ray: pip install ray', name="ray") from None
    with _connecting:
        if not ray.is_initialized():
            handler = signal.getsignal(signal.SIGTERM)
            try:
                ray.init(address=os.environ.get("RAY_ADDRESS") or "auto")
            except ConnectionError as error:
                raise ConnectionError(
                    'executor="ray" found no cluster. Set RAY_ADDRESS, or call ray.init(address=...) first.'
                ) from error
            finally:
                # Ray sets its own, and the user's may save a checkpoint.
                if handler is not None and threading.current_thread() is threading.main_thread():
                    signal.signal(signal.SIGTERM, handler)
    return ray


def default_tasks() -> int:
    cpus = int(connect().cluster_resources().get("CPU", 1))
    return min(_TASKS_PER_CPU * max(cpus, 1), _MOST_DEFAULT_TASKS)


class Cluster(Workers):
    """Tasks, not actors: Ray runs a lost node's work on any free CPU, and an idle loader holds none."""

    task_seconds = 0.2
    # The `last_answer` whose silence has been warned of.
    warned_after: float | None = None
    _sent: tuple[str, str, bytes] | None = None

    def start(self, code: Code) -> None:
        """What was put in Ray's store does not outlast a `ray.shutdown()`."""
        self._ray, self.code = connect(), replace(code, endings=[])
        context = self._ray.get_runtime_context()
        sent = context.get_node_id(), context.get_job_id(), ship(self.code, is_local=False).data
        if sent != self._sent:
            self._name, self._code = secrets.token_hex(8), self._ray.put(sent[2])
            # Retries are ours, since they decide which sample is to blame.
            # Without a strategy, tasks would wait in a Tune trial's placement group, which the trial fills.
            options = {"num_cpus": 1, "max_retries": 0, "scheduling_strategy": "DEFAULT"}
            self._run = self._ray.remote(**options)(node.serve)
            self._sent, self.errors = sent, self._ray.exceptions
        self.last_answer = monotonic()

    def transport(self, number: int) -> Transport:
        return RayTransport(self)

    def check_connection(self) -> None:
        """After a shutdown, Ray's own functions would start a new cluster."""
        if not self._ray.is_initialized():
            raise ConnectionError("ray.shutdown() was called in the middle of this epoch")

    def submit(self, request: bytes) -> Any:
        self.check_connection()
        # In a list, so that only a worker which lacks the code fetches it.
        return self._run.remote(self._name, [self._code], request)

    def cancel(self, result: Any) -> None:
        with contextlib.suppress(Exception):
            self.check_connection()
            self._ray.cancel(result)

    def free_cpus(self) -> str:
        free, total = self._ray.available_resources(), self._ray.cluster_resources()
        return (
            f"A task needs one CPU, and {free.get('CPU', 0):g} of the cluster's {total.get('CPU', 0):g} "
            "are free."
        )
