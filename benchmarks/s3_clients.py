"""The CPU that one object costs: each S3 client alone, and the standard job with its server."""

from __future__ import annotations

import asyncio
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Awaitable, Callable
from functools import partial
from pathlib import Path
from typing import Any

import psutil

from benchmarks import harness, object_store, scaling, storage_job

_IN_FLIGHT, _MOST_BYTES = 64, 1 << 20


def measure(copies: Path, rounds: int) -> None:
    own = sys.executable, "-m", "benchmarks.s3_clients", copies, str(rounds)
    subprocess.run([sys.executable, "-m", "benchmarks.loopback", *own], check=True)


def _compare(bucket: Path, port: int, rounds: int) -> None:
    import fsspec

    from headrace.io import objects

    fsspec.config.conf["s3"] = object_store.s3_options(port)
    (server,), keys = (
        psutil.Process().children(),
        [f"images/{name}" for name in os.listdir(bucket / "images")],
    )
    session = objects.wait_for(_session())
    jobs: dict[str, Callable[[], object]] = {
        name: lambda get=get: objects.wait_for(_for_all(get, keys))
        for name, get in _clients(port, session).items()
    }
    jobs["The standard job, local"] = partial(_epoch, str(bucket / "list"))
    jobs["The standard job, S3"] = partial(_epoch, "s3://bucket/list")
    costs: dict[str, list[tuple[float, float]]] = {name: [] for name in jobs}
    for _ in range(rounds):
        for name, job in jobs.items():
            own, served = time.process_time(), sum(server.cpu_times()[:2])
            job()
            costs[name].append((time.process_time() - own, sum(server.cpu_times()[:2]) - served))
    objects.wait_for(session.close())
    rows = [
        [name, *(f"{1e6 * statistics.median(side) / len(keys):,.0f}" for side in zip(*found, strict=True))]
        for name, found in costs.items()
    ]
    harness.print_table("Microseconds of CPU for each object", ["", "this process", "the server"], rows)


def _clients(port: int, session: Any) -> dict[str, Callable[[str], Awaitable[Any]]]:
    """The peers read whole objects, since obstore refuses the status with which rclone sends a range."""
    import fsspec
    from obstore.store import S3Store
    from yarl import URL

    from headrace.io import objects

    config = fsspec.config.conf["s3"]["config_kwargs"] | {"max_pool_connections": _IN_FLIGHT}
    s3fs = fsspec.filesystem("s3", config_kwargs=config | {"signature_version": "s3v4"})
    keys = {"access_key_id": object_store.KEY, "secret_access_key": object_store.SECRET}
    store = S3Store(
        "bucket",
        endpoint=f"http://127.0.0.1:{port}",
        region="us-east-1",
        client_options={"allow_http": True},
        **keys,
    )

    async def with_s3fs(key: str) -> bytes:
        async with (await s3fs._call_s3("get_object", Bucket="bucket", Key=key))["Body"] as body:
            return await body.read()

    async def presigned(key: str) -> bytes:
        async with session.get(URL(await s3fs._url(f"bucket/{key}"), encoded=True)) as response:
            return await response.read()

    async def with_obstore(key: str) -> Any:
        return await (await store.get_async(key)).bytes_async()

    return {
        "s3fs": with_s3fs,
        "Presigned URLs and aiohttp": presigned,
        "obstore": with_obstore,
        "headrace": lambda key: objects.head(f"s3://bucket/{key}", _MOST_BYTES),
    }


async def _session() -> Any:
    import aiohttp

    return aiohttp.ClientSession(raise_for_status=True)


async def _for_all(get: Callable[[str], Awaitable[Any]], keys: list[str]) -> None:
    async def work() -> None:
        for key in remaining:
            await get(key)

    remaining = iter(keys)
    await asyncio.gather(*(work() for _ in range(_IN_FLIGHT)))


def _epoch(place: str) -> None:
    for _ in storage_job.CONTESTANTS["objects"](place)():
        pass


if __name__ == "__main__":
    copies = Path(sys.argv[1])
    with tempfile.TemporaryDirectory(dir=copies.parent) as served:
        scaling.write_objects(copies, bucket := Path(served, "bucket"))
        with object_store.serve("s3", Path(served)) as port:
            _compare(bucket, port, int(sys.argv[2]))
