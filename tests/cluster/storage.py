import contextlib
import functools
import itertools
import json
import threading
from http.server import BaseHTTPRequestHandler, SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import NamedTuple

from pages import lay_out
from support import ROOT, run_command

from benchmarks.object_store import Relay, s3_options


class Storage(NamedTuple):
    folder: Path
    url: str
    relay: Relay

    def run_page(self, name, **variables):
        """Run a doc page's examples, with its files in this bucket."""
        lay_out(self.folder, ROOT / "docs" / name)
        options = json.dumps(s3_options(self.relay.port))
        result = run_command("page.py", cwd=self.folder, env={"FSSPEC_S3": options, **variables})
        assert result.returncode == 0, result.stderr
        return result.stdout

    def misbehave(self, every):
        """Refuse, drop or cut off the first two tries of one request in `every`."""
        faults, tries = itertools.cycle(["503", "drop", "cut"]), {}

        def fault(request):
            lines = request.split(b"\r\n")
            key = lines[0], *(line for line in lines if line.lower().startswith(b"range:"))
            tries[key] = tries.get(key, 2 * (len(tries) % every != 0)) + 1
            return next(faults) if tries[key] <= 2 else None

        self.relay.fault = fault


def server_without_ranges(folder):
    return server_of(functools.partial(SimpleHTTPRequestHandler, directory=folder))


def server_that_answers(answer):
    """`answer` of a request's target gives the status, the headers and the body."""
    return server_that_reads(lambda request: answer(request.path))


def server_that_reads(answer, tls=None):
    """The same, of the whole request."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            status, headers, body = answer(self)
            self.send_response_only(status)
            for name, value in ({"Content-Length": len(body)} | headers).items():
                if value is not None:
                    self.send_header(name, value)
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *_):
            pass

    return server_of(Handler, tls)


def ranged(request, content, most=None, **headers):
    """The reply of a server that sends at most that many bytes at a time."""
    first, last = map(int, request.headers.get("Range", f"bytes=0-{len(content)}")[6:].split("-"))
    if first >= len(content):
        return 416, headers, b""
    body = content[first : last + 1][:most]
    return 206, headers | {"Content-Range": f"bytes {first}-{first + len(body) - 1}/{len(content)}"}, body


class _Server(ThreadingHTTPServer):
    request_queue_size = 256


@contextlib.contextmanager
def server_of(handler, tls=None):
    with _Server(("127.0.0.1", 0), handler) as server:
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        server.handle_error = lambda *_: None  # the client hangs up once it has the start
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield f"{'https' if tls else 'http'}://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
