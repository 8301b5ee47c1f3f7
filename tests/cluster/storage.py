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

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            status, headers, body = answer(self.path)
            self.send_response(status)
            for name, value in (headers | {"Content-Length": len(body)}).items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(body)

    return server_of(Handler)


@contextlib.contextmanager
def server_of(handler):
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        server.handle_error = lambda *_: None  # the client hangs up once it has the start
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
