import io
import json

import pyarrow as pa
import pyarrow.parquet as pq
import soundfile
from parquet_files import write_photos
from support import tone
from typer.testing import CliRunner

from headrace.cli import app


def run(*arguments):
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    return result.exit_code, result.output


def test_check_names_the_rows_and_finds_overlap(tmp_path):
    write_photos(train := tmp_path / "train.parquet", 6, replaced={4: b"text"})
    write_photos(test := tmp_path / "test.parquet", 1)
    status, output = run("check", train, tmp_path / "te*.parquet", "--json")
    found = json.loads(output)
    assert (status, found["sets"][0]["classes"]) == (1, {"cat": 3, "dog": 3})
    places = {finding["kind"]: finding["file"] for finding in found["findings"]}
    assert (places["unreadable file"], places["overlap"]) == (f"{train} row 4", f"{test} row 0")
    assert f"{train} row 4" in run("check", tmp_path, "--report", tmp_path / "a.html")[1]
    assert (tmp_path / "a.html").read_text().count("<figure>") == 6
    assert run("check", train, "--write-clean", tmp_path / "clean")[0] == 2


def test_check_reads_speech_from_a_column_that_it_is_told(tmp_path):
    soundfile.write(sound := io.BytesIO(), tone(0.5), 16000, format="FLAC")
    pq.write_table(pa.table({"clip": [sound.getvalue()] * 2, "text": ["a", ""]}), tmp_path / "a.parquet")
    status, output = run("check", tmp_path)
    assert status == 2 and "-o media=" in output
    status, output = run("check", tmp_path, "-o", "media=clip", "--json")
    assert (status, json.loads(output)["counts"]) == (0, {"duplicate": 1, "empty transcript": 1})


def test_bench_repeats_a_small_set(tmp_path):
    write_photos(tmp_path / "a.parquet", 6)
    for images, samples in ((20, 20), (0, 6)):
        status, output = run("bench", tmp_path, "--images", images, "--batch-size", 4, "--size", 8, "--json")
        assert (status, json.loads(output)["records"], json.loads(output)["samples"]) == (0, 6, samples)
