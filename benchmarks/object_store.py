"""rclone as an S3 or HTTP server on loopback, behind a relay that can delay, refuse and cut off requests."""

from __future__ import annotations

import contextlib
import fcntl
import os
import shutil
import socket
import subprocess
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from benchmarks.loopback import free_port, require_isolation

KEY, SECRET = "test-key", "test-secret"
_REFUSAL = b"HTTP/1.1 503 Service Unavailable\r\nContent-Length: 0\r\nConnection: close\r\n\r\n"
_PIPE_BYTES = 1 << 20
_LONERS, _GATHERING_SECONDS = 4, 1.0


def s3_options(port: int) -> dict[str, Any]:
    """For `fsspec.config.conf["s3"]`. With checksums on, rclone's ranged reads fail."""
    checksums = dict.fromkeys(
        ("request_checksum_calculation", "response_checksum_validation"), "when_required"
    )
    endpoint = f"http://127.0.0.1:{port}"
    return {"key": KEY, "secret": SECRET, "endpoint_url": endpoint, "config_kwargs": checksums}


@contextlib.contextmanager
def serve(protocol: str, folder: Path) -> Iterator[int]:
    """Yields the port. Under "s3", each subfolder is a bucket."""
    require_isolation()
    if not (rclone := shutil.which("rclone")):
        raise RuntimeError("rclone 1.65 or later is needed on PATH")
    port = free_port()
    options = ["--addr", f"127.0.0.1:{port}", "--config", os.devnull, "--dir-cache-time", "1h", "--quiet"]
    # Or it reads a whole file for every request, to send its MD5.
    options += ["--auth-key", f"{KEY},{SECRET}", "--etag-hash", ""] if protocol == "s3" else []
    with subprocess.Popen([rclone, "serve", protocol, folder, *options], stderr=subprocess.DEVNULL) as server:
        try:
            while server.poll() is None and not _listens(port):
                time.sleep(0.02)
            if server.returncode is not None:
                raise RuntimeError(
                    f"rclone ended with status {server.returncode}; it has to be 1.65 or later"
                )
            yield port
        finally:
            server.kill()


def _listens(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


class Relay:
    """Holds each request for `delay` seconds. `fault` of a request may say "503", "drop" or "cut"."""

    def __init__(self, upstream: int, delay: float = 0.0) -> None:
        self.delay = delay
        self.fault: Callable[[bytes], str | None] = lambda request: None
        # Until that many requests have waited at once, each waits a little for others.
        self.gathers = 0
        self.requests: list[bytes] = []
        self.most_waiting = self._waiting = 0
        self._upstream = upstream
        self._lock = threading.Condition()
        self._listener = socket.create_server(("127.0.0.1", 0), backlog=1024)
        self.port: int = self._listener.getsockname()[1]
        self._open: set[socket.socket] = set()
        threading.Thread(target=self._accept, daemon=True).start()

    def __enter__(self) -> Relay:
        return self

    def __exit__(self, *exception: object) -> None:
        _shut(self._listener, *self._open)
        self._listener.close()

    def _accept(self) -> None:
        with contextlib.suppress(OSError):
            while True:
                threading.Thread(target=self._serve, args=self._listener.accept()[:1], daemon=True).start()

    def _serve(self, client: socket.socket) -> None:
        self._open.add(client)
        cut = threading.Event()
        with client, socket.create_connection(("127.0.0.1", self._upstream)) as server:
            for end in (client, server):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            answers = threading.Thread(target=_pass_answers, args=(server, client, cut), daemon=True)
            answers.start()
            with contextlib.suppress(OSError):
                while (request := client.recv(1 << 16)) and (fault := self._hold(request)) != "drop":
                    if fault == "503":
                        client.sendall(_REFUSAL)
                        break
                    if fault == "cut":
                        cut.set()
                    server.sendall(request)
            _shut(client, server)
            answers.join()
        self._open.discard(client)

    def _hold(self, request: bytes) -> str | None:
        with self._lock:
            self.requests.append(request.partition(b"\r\n")[0])
            self._waiting += 1
            self.most_waiting = max(self.most_waiting, self._waiting)
            fault = self.fault(request)
            self._lock.notify_all()
            if len(self.requests) > _LONERS:
                self._lock.wait_for(lambda: self.most_waiting >= self.gathers, _GATHERING_SECONDS)
        time.sleep(self.delay)
        with self._lock:
            self._waiting -= 1
        return fault


def _pass_answers(server: socket.socket, client: socket.socket, cut: threading.Event) -> None:
    """Through a pipe, which copies nothing: the relay shares its cores with what is measured."""
    out, into = os.pipe()
    with contextlib.suppress(OSError):
        fcntl.fcntl(into, fcntl.F_SETPIPE_SZ, _PIPE_BYTES)
    with contextlib.suppress(OSError):
        while count := os.splice(server.fileno(), into, _PIPE_BYTES):
            if cut.is_set():
                client.sendall(os.read(out, min(count - 1, 1000)))
                break
            while count:
                count -= os.splice(out, client.fileno(), count)
    _shut(client, server)
    os.close(out)
    os.close(into)


def _shut(*ends: socket.socket) -> None:
    for end in ends:
        with contextlib.suppress(OSError):
            end.shutdown(socket.SHUT_RDWR)
