"""Sets behind signatures and refusals, and the commands."""

import contextlib
import functools
import json
import threading
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest
from cluster.sets import contents, lines, write, write_sets
from typer.testing import CliRunner

import headrace as hr
from headrace.cli import app
from headrace.sources import audio_manifest, box_list, coco, image_list, kaldi, voc, wider, yolo

SECRET = "hunter" + "2"
QUERY = f"?X-Amz-Credential=a%2Fb,c&headers=host;range&X-Amz-Signature={SECRET}%3D%7e"


@contextlib.contextmanager
def guarded(folder, allows):
    """A server that answers 403 unless it `allows` the request's path and query."""

    class Handler(SimpleHTTPRequestHandler):
        def do_GET(self):
            super().do_GET() if allows(self.path) else self.send_error(403)

        def log_message(self, *_):
            pass

    class Server(ThreadingHTTPServer):
        request_queue_size = 256

        def handle_error(self, *_):
            pass  # the client hangs up once it has the start

    with Server(("127.0.0.1", 0), functools.partial(Handler, directory=folder)) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def run(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


def test_signed_lists_of_signed_urls(tmp_path):
    write_sets(tmp_path)
    with guarded(tmp_path, lambda path: path.endswith(QUERY)) as url:
        for source, form in (
            (image_list, "{}/images/plain.jpg{} 3"),
            (box_list, "{}/images/plain.jpg{},0,1,2,9,12"),
            (wider, "{}/images/plain.jpg{}\n1\n1 2 8 9"),
            (voc, "{0}/voc/JPEGImages/plain.jpg{1},{0}/voc/Annotations/plain.xml{1}"),
            (audio_manifest, "{}/speech/clips/plain.wav{},one, two"),
        ):
            write(tmp_path / "signed.txt", form.format(url, QUERY))
            write(tmp_path / "local.txt", form.format(tmp_path, ""))
            remote, local = source(f"{url}/signed.txt{QUERY}"), source(tmp_path / "local.txt")
            assert contents(remote) == contents(local) == contents(source(tmp_path / "signed.txt"))
            assert hr.read_bytes(remote[0]["path"]) == hr.read_bytes(local[0]["path"])
        # A token for a whole container goes with the folder or the root.
        assert contents(voc(f"{url}/voc{QUERY}", "val")) == contents(voc(tmp_path / "voc", "val"))
        remote = yolo(f"{url}/yolo/train.txt{QUERY}", root=f"{url}/yolo{QUERY}")
        assert contents(remote) == contents(yolo(tmp_path / "yolo/train.txt"))
        with pytest.raises(PermissionError) as caught:
            coco(f"{url}/annotations/train.json{QUERY}")
        assert "pass root=" in caught.value.__notes__[0]


def test_a_root_is_found_among_refusals_but_a_refused_file_raises(tmp_path):
    write_sets(top := tmp_path / "data")
    refused = ["/data/annotations/images", "/data/train", "/data/yolo/data/"]

    def allows(path):
        return path.startswith("/data/") and not path.startswith(tuple(refused))

    with guarded(tmp_path, allows) as url:
        for source, file, part in (
            (yolo, "yolo/train.txt", "yolo/labels/train/plain.txt"),
            (coco, "annotations/train.json", "images/plain.jpg"),
            (kaldi, "speech/kaldi", "speech/kaldi/segments"),
            (audio_manifest, "speech/train.csv", "speech/clips/plain.wav"),
            (voc, "voc/ImageSets/Main/train.txt", "voc/Annotations/plain.xml"),
        ):
            assert contents(source(f"{url}/data/{file}")) == contents(source(top / file))
            refused.append(f"/data/{part}")
            with pytest.raises(PermissionError, match="may not read"):
                source(f"{url}/data/{file}")


def test_the_search_for_a_root_stays_in_the_bucket(s3, monkeypatch):
    write_sets(s3.folder.parent / "other")
    monkeypatch.chdir(s3.folder.parent / "other")
    write(s3.folder / "a/list.jsonl", '{"audio": "speech/clips/plain.wav", "duration": 1}\n')
    write(s3.folder / "up.list", "../other/images/plain.jpg 1\n")
    assert audio_manifest(f"{s3.url}/a/list.jsonl")[0]["path"] == f"{s3.url}/a/speech/clips/plain.wav"
    assert image_list(f"{s3.url}/up.list")[0]["path"] == f"{s3.url}/other/images/plain.jpg"
    assert all(request.split()[1].startswith(b"/bucket") for request in s3.relay.requests)


def test_check_and_bench_take_urls(s3, monkeypatch):
    write_sets(s3.folder)
    write(s3.folder / "faulty.list", lines("{} {i}", ["images/plain.jpg", "images/none.jpg", "faulty.list"]))
    for name in ("tree", "voc", "yolo", "annotations/train.json", "speech/kaldi", "faulty.list"):
        far, near = (
            json.loads(run("check", f"{top}/{name}", "--json").stdout) for top in (s3.url, s3.folder)
        )
        assert far["counts"] == near["counts"]
        assert [one | {"name": ""} for one in far["sets"]] == [one | {"name": ""} for one in near["sets"]]
    for name in ("tree", "lists/numbers.txt"):
        result = run("bench", f"{s3.url}/{name}", "--images", 4, "--json")
        assert (result.exit_code, json.loads(result.stdout)["records"]) == (0, 2)
    monkeypatch.setenv("HEADRACE_RETRIES", "0")
    s3.relay.fault = lambda request: "503" if b"plain.jpg" in request else None
    result = run("check", f"{s3.url}/tree")
    assert (result.exit_code, "attempts failed" in result.output) == (2, True)


def test_no_report_shows_a_password_or_a_signature(http, tmp_path, caplog):
    write_sets(http.folder)
    url = http.url.replace("//", f"//me:{SECRET}@")
    rows = [f"{url}/images/{name}.jpg{QUERY} 1" for name in ("plain", "plain", "none")]
    write(http.folder / "a.list", "\n".join([*rows, f"{url}/images/plain.jpg{QUERY} x"]))
    listed, report, clean = f"{url}/a.list{QUERY}", tmp_path / "report.html", tmp_path / "clean.list"
    results = [
        run("check", listed, "--report", report, "--write-clean", clean),
        run("check", listed, "--json"),
    ]
    assert json.loads(results[1].stdout)["counts"] == {
        "bad record": 1, "missing file": 1, "label gap": 1, "duplicate": 1
    }  # fmt: skip
    assert clean.read_text().splitlines() == rows[:2]
    write(tmp_path / "b.list", "\n".join(rows))
    results += [run("bench", tmp_path / "b.list", "--images", 3, *more) for more in ([], ["--json"])]
    assert [result.exit_code for result in results] == [1] * 4
    assert SECRET not in "".join(result.output for result in results) + report.read_text() + caplog.text
