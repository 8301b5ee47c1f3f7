"""Parquet files, as pyarrow, pandas and `datasets` write them."""

import io
import os
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from parquet_files import write_photos, write_rows
from support import KiB, MiB, notes, photo, run_script, save

import headrace as hr
from headrace import vision
from headrace.io.ranges import RangedFile


def read(*arguments, memory=None, **keywords):
    return list(hr.Loader(hr.sources.parquet(*arguments, **keywords), executor="inline", memory=memory))


def mixed_table(count=300):
    rng = np.random.default_rng(0)
    blobs = [
        None if n % 7 == 3 else rng.bytes(n % 5 * 900) + b"abcd%d" % (n % 50) * 400 for n in range(count)
    ]
    return pa.table(
        {
            "blob": blobs,
            "repeated": pa.array([b"x" * (n % 3) for n in range(count)], pa.large_binary()),
            "text": [None if n % 5 == 0 else f"猫 {n}" for n in range(count)],
            "kind": pa.array(["a", "b", None] * (count // 3)).dictionary_encode(),
            "nested": [{"boxes": [[n, 1.5]] * (n % 3), "name": None} for n in range(count)],
            "files": [[blob] for blob in blobs],
        }
    )


@pytest.mark.parametrize("codec", ["none", "snappy", "zstd", "gzip", "brotli", "lz4"])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"use_dictionary": False, "data_page_version": "2.0", "write_page_checksum": True},
        {
            "data_page_size": 9000,
            "dictionary_pagesize_limit": 30_000,
            "write_batch_size": 8,
            "row_group_size": 130,
        },
        {"use_dictionary": False, "column_encoding": {"blob": "DELTA_BYTE_ARRAY"}},
    ],
)
def test_rows_are_what_arrow_reads(tmp_path, codec, options):
    pq.write_table(table := mixed_table(), tmp_path / "a.parquet", compression=codec, **options)
    assert read(tmp_path, memory="24MiB") == table.to_pylist()
    last = hr.Loader(hr.sources.parquet(tmp_path), rank=2, world_size=3, executor="inline")
    assert [row["blob"] for row in last] == table["blob"].to_pylist()[200:]


def test_an_arrow_that_can_give_wrong_bytes_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(pa, "__version__", "17.0.0")
    with pytest.raises(ImportError, match=r"pyarrow 24 or later, and this is 17\.0\.0"):
        hr.sources.parquet(tmp_path)


def test_what_datasets_writes_loads_with_its_classes(tmp_path):
    write_photos(tmp_path / "a.parquet", 5, label="labels")
    rows = hr.sources.parquet(tmp_path / "*.parquet")
    (batch,) = loader = hr.Loader(rows.map(vision.Load()).batch(8))
    assert (rows.classes, len(loader), sorted(batch)) == (("cat", "dog"), 1, ["id", "image", "label", "path"])
    assert (batch["label"].tolist(), batch["path"][1]) == ([0, 1, 0, 1, 0], "1.png")
    assert np.array_equal(batch["image"][4], photo(24, 32, 4))


def test_rows_without_bytes_or_a_path_and_bad_ones_are_named(tmp_path):
    data = Path(path := save(tmp_path / "a.png", photo(8, 8))).read_bytes()
    images = [
        {"bytes": None, "path": path},
        {"bytes": data, "path": None},
        {"bytes": b"no", "path": "x.png"},
        None,
    ]
    pq.write_table(pa.table({"image": images}), tmp_path / "a.parquet", row_group_size=1)
    plan = hr.sources.parquet(tmp_path).shuffle(3).map(vision.Load())
    loader = hr.Loader(plan, on_error="drop", executor="inline")
    assert sorted(row["path"] for row in loader) == [f"{tmp_path}/a.parquet row 1", path]
    names = [f"{tmp_path}/a.parquet row 2 (x.png)", f"{tmp_path}/a.parquet row 3"]
    assert sorted(failure.sample[: len(names[0])].split(" (/")[0] for failure in loader.failures) == names
    with pytest.raises(OSError) as caught:
        list(hr.Loader(plan))
    assert "a.parquet row" in notes(caught.value)


def test_what_pandas_writes_with_empty_files_and_null_columns(tmp_path):
    frame = pd.DataFrame({"n": [1, 2, 3], "note": [None, "a", "b"], "jpg": [b"1", b"2", b"3"]})
    frame["vector"] = [np.float32([n, n]) for n in range(3)]
    frame.iloc[:1].assign(note=None).to_parquet(tmp_path / "0.parquet")
    pd.DataFrame().to_parquet(tmp_path / "1.parquet")
    frame.iloc[1:].set_axis(["x", "y"]).to_parquet(tmp_path / "2.parquet")
    assert [(row["n"], row["note"]) for row in read(tmp_path)] == [(1, None), (2, "a"), (3, "b")]
    (batch,) = hr.Loader(hr.sources.parquet(tmp_path, ["vector"], media="jpg").batch(3))
    assert (batch["vector"].dtype, batch["vector"][:, 0].tolist()) == (np.float32, [0, 1, 2])
    assert batch["bytes"] == [b"1", b"2", b"3"]


def test_empty_row_groups_and_lists_with_nulls(tmp_path):
    table = pa.table(
        {"ids": [[1, 2], None, [3, None], []], "pair": pa.array([[1, 2]] * 4, pa.list_(pa.int8(), 2))}
    )
    with pq.ParquetWriter(tmp_path / "a.parquet", table.schema) as writer:
        for part in (table[:0], table, table[:0]):
            writer.write_table(part)
    rows = read(tmp_path)
    assert [r["ids"] if r["ids"] is None else list(r["ids"]) for r in rows] == table["ids"].to_pylist()
    assert rows[3]["pair"].tolist() == [1, 2]


def test_only_the_wanted_columns_are_read(tmp_path, monkeypatch):
    write_rows(tmp_path, [200], size=4 * KiB)
    sizes, original = [], RangedFile.read
    monkeypatch.setattr(RangedFile, "read", lambda f, a, b, *r: sizes.append(b - a) or original(f, a, b, *r))
    assert read(tmp_path, ["label"]) == [{"label": n} for n in range(200)]
    assert sum(sizes[2:]) < 8 * KiB  # after the footer


@pytest.mark.parametrize(
    ("other", "message"),
    [
        ({"n": ["1"]}, r"b\.parquet has 'n' as string, but .*a\.parquet has it as int64"),
        ({"m": [1]}, r"b\.parquet has no column 'n', which .*a\.parquet has"),
        ({"n": [1], "m": [1]}, r"b\.parquet has a column 'm', which .*a\.parquet lacks"),
    ],
)
def test_files_that_disagree(tmp_path, other, message):
    pq.write_table(pa.table({"n": [1]}), tmp_path / "a.parquet")
    pq.write_table(pa.table(other), tmp_path / "b.parquet")
    with pytest.raises(ValueError, match=message):
        hr.sources.parquet(tmp_path)


def test_files_whose_classes_disagree(tmp_path):
    write_photos(tmp_path / "a.parquet", 1)
    write_photos(tmp_path / "b.parquet", 1, classes=["dog", "cat"])
    with pytest.raises(ValueError, match=r"b\.parquet has other classes in 'label'"):
        hr.sources.parquet(tmp_path)
    with pytest.raises(ValueError, match="label 0 is"):
        hr.mix([hr.sources.parquet(tmp_path / name) for name in ("a.parquet", "b.parquet")])


def test_a_file_that_is_cut_off_damaged_or_changed_is_named(tmp_path):
    pq.write_table(mixed_table(30), whole := io.BytesIO(), write_page_checksum=True, compression="none")
    whole, path = whole.getvalue(), tmp_path / "a.parquet"
    for size in (0, 2, 4, 100, len(whole) - 1):
        path.write_bytes(whole[:size])
        with pytest.raises(OSError, match=r"a\.parquet is (cut off|empty)"):
            hr.sources.parquet(path)
    for at in (4, 2000, len(whole) * 3 // 4):
        path.write_bytes(whole[:at] + bytes(20) + whole[at + 20 :])
        with pytest.raises(OSError, match=r"a\.parquet cannot be read at or after row 0"):
            list(hr.Loader(hr.sources.parquet(path), on_error="drop"))
    rows = hr.sources.parquet(path)
    path.write_bytes(whole + whole)
    with pytest.raises(OSError, match="has changed"):
        list(hr.Loader(rows))


@pytest.mark.parametrize("codec", ["none", "snappy", "zstd"])
def test_a_page_of_byte_strings_may_exceed_the_budget(tmp_path, codec):
    blobs = [os.urandom(60 * KiB) + bytes(range(n)) * 50 for n in range(200)]
    pq.write_table(pa.table({"blob": blobs}), tmp_path / "a.parquet", compression=codec)
    loader = hr.Loader(hr.sources.parquet(tmp_path), memory="4MiB")
    assert [row["blob"] for row in loader] == blobs and loader.stats().peak_bytes <= 4 * MiB


def test_a_page_that_arrow_reads_counts_and_says_what_it_needs(tmp_path):
    pq.write_table(pa.table({"frames": [[os.urandom(40 * KiB)] for _ in range(100)]}), tmp_path / "a.parquet")
    with pytest.raises(hr.BudgetError, match=r"a\.parquet row 0 is in a page .* bytes\)") as caught:
        read(tmp_path, memory="8MiB")
    advised = str(caught.value).split('"')[1]
    loader = hr.Loader(hr.sources.parquet(tmp_path), memory=advised)
    assert len(list(loader)) == 100 and loader.stats().peak_bytes > caught.value.needed > 4 * MiB


def test_the_process_stays_small_on_a_large_row_group(tmp_path):
    write_rows(tmp_path, [1000], size=100 * KiB, group=1000)
    script = """
        assert "pyarrow" not in sys.modules and hr.sources.tar and "pyarrow" not in sys.modules
        rows = hr.sources.parquet(".")
        before = resident()
        answer(rows=sum(1 for _ in hr.Loader(rows.shuffle(200), memory="32MiB")), growth=peak() - before)
    """
    if os.path.exists("/proc/self/status"):
        found = run_script(tmp_path, script)
        assert found["rows"] == 1000 and found["growth"] < 48 * MiB


def test_row_groups_are_shuffled_anew_and_divided_without_steps(tmp_path):
    write_rows(tmp_path, [50, 3, 48], group=10)
    plan = hr.sources.parquet(tmp_path).shuffle(4).batch(8)
    loaders = [hr.Loader(plan, rank=rank, world_size=3, executor="inline") for rank in range(3)]
    epochs = [[list(loader) for loader in loaders] for _ in range(2)]
    orders = [[n for own in epoch for b in own for n in b["label"][~b["is_padding"]]] for epoch in epochs]
    assert {len(own) for epoch in epochs for own in epoch} == {len(loaders[0])} == {5}
    assert sorted(orders[0]) == sorted(orders[1]) == list(range(101)) and set(orders[0][:34]) != set(
        orders[1][:34]
    )
    alone = list(hr.Loader(plan))
    assert [len(batch["label"]) for batch in alone] == [8] * 12 + [5] and "is_padding" not in alone[0]
    with pytest.raises(ValueError, match="needs steps="):
        hr.Loader(plan.filter(bool), rank=0, world_size=2)
