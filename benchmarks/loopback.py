"""Keeps servers and clusters on this machine, whose defaults reach past it.

`python -m benchmarks.loopback COMMAND...` runs a command in a network namespace that has only loopback.
"""

from __future__ import annotations

import fcntl
import os
import secrets
import socket
import struct
import sys

import psutil

_SET_INTERFACE_FLAGS, _UP = 0x8914, 0x1
_INSIDE = "--inside"


def is_isolated() -> bool:
    return [name for name, link in psutil.net_if_stats().items() if link.isup] == ["lo"]


def require_isolation() -> None:
    if not is_isolated():
        raise RuntimeError("this starts servers: run it under python -m benchmarks.loopback")


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as server:
        return int(server.getsockname()[1])


def _settings() -> dict[str, str]:
    return {
        "GLOO_SOCKET_IFNAME": "lo",
        "AWS_EC2_METADATA_DISABLED": "true",
        "GCSFS_NO_TELEMETRY": "1",
        "NO_GCE_CHECK": "true",
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_USAGE_STATS_REPORT_URL": "disabled",
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        "RAY_AUTH_MODE": "token",
        "RAY_AUTH_TOKEN": secrets.token_hex(16),
    }


def main(command: list[str]) -> None:
    if command[0] != _INSIDE:
        user = [] if os.geteuid() == 0 else ["--map-root-user"]
        os.execvp("unshare", ["unshare", "--net", *user, sys.executable, __file__, _INSIDE, *command])
    with socket.socket() as handle:
        fcntl.ioctl(handle, _SET_INTERFACE_FLAGS, struct.pack("16sH22x", b"lo", _UP))
    require_isolation()
    kept = {name: value for name, value in os.environ.items() if not name.lower().endswith("_proxy")}
    os.execvpe(command[1], command[1:], kept | _settings())


if __name__ == "__main__":
    main(sys.argv[1:])
