"""A cache gives what its maps would give now."""

import itertools
import json
import os
import random
import sqlite3
import time
from pathlib import Path

import numpy as np
import pytest
import soundfile
from support import linux_only, photo, run_script, save, start_script

import headrace as hr

RUN = """
loader = hr.Loader(hr.Pipeline(range(200)).map(fn).cache("cache"), executor=sys.argv[1])
answer(samples=list(loader), made="cache/write" in loader.stats().stage_seconds)
"""
# No fingerprint of the function can see any of these.
HIDDEN = {
    "a variable of a computed name": "fn = lambda n: n * int(os.environ['FAC' + 'TOR'.upper()])",
    "a module that is found by name": (
        "import importlib\nfn = lambda n: n * importlib.import_module('sett' + 'ings'.lower()).FACTOR"
    ),
    "a file that is read once": (
        "import functools\nread = functools.cache(lambda: int(open('factor').read()))\n"
        "fn = lambda n: n * read()"
    ),
    "another program": (
        "import functools\nask = functools.cache(lambda: int(os.popen('cat fact*').read()))\n"
        "fn = lambda n: n * ask()"
    ),
}


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def one_epoch(pipeline, **options):
    """The samples, and whether any was made anew."""
    with hr.Loader(pipeline, **options) as loader:
        return list(loader), "cache/write" in loader.stats().stage_seconds


@pytest.mark.parametrize(
    ("change", "executor"), [*((name, "threads") for name in HIDDEN), ("another program", "processes")]
)
def test_a_change_that_only_the_results_show(tmp_path, change, executor):
    if change == "another program" and os.name == "nt":
        pytest.skip("it runs cat")
    source = HIDDEN[change].replace(
        "functools.cache", "(lambda f: f)" if executor == "processes" else "functools.cache"
    )
    made = []
    for factor in (2, 2, 30):
        Path("factor").write_text(str(factor))
        Path("settings.py").write_text(f"FACTOR = {factor}")
        result = run_script(tmp_path, source + RUN, executor, env=os.environ | {"FACTOR": str(factor)})
        assert result["samples"] == [n * factor for n in range(200)]
        made.append(result["made"])
    assert (made[0], made[2]) == (True, True)
    assert not made[1] or change == "a file that is read once"


def write_table(name, value):
    with sqlite3.connect(name) as table:
        table.execute(f"PRAGMA user_version = {value}")
    table.close()


def read_table(name):
    table = sqlite3.connect(name)
    (value,) = table.execute("PRAGMA user_version").fetchone()
    table.close()
    return value


READERS = {
    ".json": (lambda name, n: Path(name).write_text(str(n)), lambda name: json.loads(Path(name).read_text())),
    ".npy": (np.save, lambda name: int(np.load(name))),
    ".db": (write_table, read_table),
    ".wav": (
        lambda name, n: soundfile.write(name, np.int16([n]), 8000),
        lambda name: int(soundfile.read(name, dtype="int16")[0][0]),
    ),
}


@pytest.mark.parametrize("suffix", READERS)
def test_one_changed_file_among_many_that_a_function_opens(suffix):
    write, read = READERS[suffix]
    for number in range(300):
        write(f"{number}{suffix}", number)
    pipeline = hr.Pipeline(range(300)).map(lambda n: read(f"{n}{suffix}")).cache("cache")
    assert [one_epoch(pipeline) for _ in range(2)] == [(list(range(300)), made) for made in (True, False)]
    time.sleep(0.02)
    write(f"171{suffix}", 900)
    assert one_epoch(pipeline)[0] == [900 if n == 171 else n for n in range(300)]


def test_a_file_that_was_missing_counts_once_it_is_there():
    def label_of(number):
        try:
            return Path(f"{number}.txt").read_text()
        except FileNotFoundError:
            return "none"

    pipeline = hr.Pipeline(range(300)).map(label_of).cache("cache")
    assert set(one_epoch(pipeline)[0]) == {"none"}
    Path("250.txt").write_text("owl")
    assert one_epoch(pipeline)[0][250] == "owl"


def with_own_generator():
    generator = random.Random(1)
    return lambda n: -n if generator.random() < 0.3 else n


def with_a_counter():
    calls = itertools.count()
    return lambda n: n + next(calls)


@pytest.mark.parametrize("executor", ["threads", "processes"])
@pytest.mark.parametrize("make", [with_own_generator, with_a_counter, lambda: lambda n: time.time()])
def test_a_function_that_varies_is_refused(make, executor):
    with pytest.raises(ValueError, match=r"map 2 \(<lambda>\) is random.*after the cache"):
        one_epoch(
            hr.Pipeline(range(1, 9)).map(abs).map(make()).cache("cache"), executor=executor, on_error="drop"
        )


def test_the_last_bits_of_a_float_are_no_change():
    def wavering(number):
        return np.float32([number + 0.1]) * np.float32(1 + 2e-7 * (time.perf_counter_ns() % 3))

    pipeline = hr.Pipeline(range(50)).map(wavering).cache("cache")
    assert [one_epoch(pipeline)[1] for _ in range(2)] == [True, False]


@linux_only
@pytest.mark.parametrize("executor", ["threads", "processes"])
@pytest.mark.parametrize("harm", ["os.truncate(file, 70_000)", "open(file, 'r+b').write(bytes(10**6))"])
def test_a_file_that_is_harmed_while_it_is_mapped(tmp_path, harm, executor):
    for number in range(24):
        save(tmp_path / f"{number}.png", photo(100, 120, number))
    script = f"""
    import glob
    from headrace.vision import Flip, Load
    decoded = hr.Pipeline([f"{{n}}.png" for n in range(24)]).map(Load())
    expected = [batch["image"] for batch in decoded.map(Load(Flip(1))).batch(2)]
    cached = decoded.cache("cache").map(Load(Flip(1))).batch(2)
    loader = hr.Loader(cached, executor="{executor}", memory="3MiB")
    right = 0
    for epoch in range(4):
        for step, batch in enumerate(loader):
            right += np.array_equal(batch["image"], expected[step])
            for file in glob.glob("cache/*/*.data") if (epoch, step) == (2, 1) else ():
                {harm}
        time.sleep(0.1)
    answer(right=right)
    """
    assert run_script(tmp_path, script) == {"right": 48}


@linux_only
def test_a_bus_error_elsewhere_still_ends_the_process(tmp_path):
    save(tmp_path / "a.png", photo(50, 50))
    script = """
    import mmap
    from headrace.vision import Load
    cached = hr.Pipeline(["a.png"]).map(Load()).cache("cache")
    cached[0], time.sleep(0.1), cached[0]
    with open("own", "w+b") as file:
        file.truncate(8192)
        own = mmap.mmap(file.fileno(), 8192)
        file.truncate(0)
    print(own[5000])
    """
    child = start_script(tmp_path, script)
    child.communicate(timeout=60)
    assert child.returncode == -7


def stored_bytes():
    return b"".join(file.read_bytes() for file in Path("cache").glob("*/*") if file.name != "table")


@pytest.mark.parametrize(
    "url",
    [
        "https://anna:{}@example.invalid/a.jpg",
        "https://example.invalid/a.jpg?X-Amz-Date=1&X-Amz-Signature={}",
        "az://box/a.jpg?sv=2024&sig={}",
    ],
)
def test_no_secret_is_stored_and_a_new_one_finds_the_same_entry(url):
    def describe(record):
        return record | {"note": f"from {record['path']} today"}

    for secret, is_new in (("firstsecret0", True), ("secondsecret1", False)):
        record = {"path": url.format(secret)}
        assert one_epoch(hr.Pipeline([record]).map(describe).cache("cache")) == ([describe(record)], is_new)
        assert b"a.jpg" in stored_bytes() and secret.encode() not in stored_bytes()


def test_a_sample_with_a_secret_from_elsewhere_is_not_stored():
    Path("key").write_text("topsecret")
    pipeline = hr.Pipeline([1]).map(lambda n: f"ftp://me:{Path('key').read_text()}@host/{n}").cache("cache")
    with pytest.warns(UserWarning, match="not cached"):
        assert one_epoch(pipeline)[0] == ["ftp://me:topsecret@host/1"]
    assert b"topsecret" not in stored_bytes()
