"""Passes an open file down a worker's pipe."""

from __future__ import annotations

import os
import socket
import sys
from multiprocessing.connection import Connection

if sys.platform == "win32":
    import msvcrt
    from multiprocessing.reduction import recv_handle, send_handle

    def send_file(connection: Connection, descriptor: int, pid: int) -> None:
        send_handle(connection, msvcrt.get_osfhandle(descriptor), pid)

    def receive_file(connection: Connection) -> int:
        return msvcrt.open_osfhandle(recv_handle(connection), os.O_WRONLY | os.O_NOINHERIT)

else:

    def socket_of(connection: Connection) -> socket.socket:
        pipe = socket.socket(fileno=os.dup(connection.fileno()))
        pipe.setblocking(True)  # a default timeout would have changed that for the connection too
        return pipe

    # On macOS, multiprocessing's own functions would wait for the worker to start.
    def send_file(connection: Connection, descriptor: int, pid: int) -> None:
        with socket_of(connection) as pipe:
            socket.send_fds(pipe, [b"f"], [descriptor])

    def receive_file(connection: Connection) -> int:
        with socket_of(connection) as pipe:
            if not (descriptors := socket.recv_fds(pipe, 1, 1)[1]):
                raise EOFError
        return descriptors[0]
