import numpy as np
import pandas
import pytest
from support import photo, plain, save

import headrace as hr
from headrace import vision


def test_a_frame_gives_its_rows_by_position_with_each_columns_type(tmp_path):
    paths = [str(tmp_path / f"{i}.png") for i in range(3)]
    for i in range(3):
        save(tmp_path / f"{i}.png", photo(8, 8, i))
    columns = {"path": paths, "id": [2**60 + i for i in range(3)], "weight": np.array([0.5, 1, 2], "f4")}
    frame = pandas.DataFrame(columns | {"kind": pandas.Categorical(list("aba"))}, index=[7, 0, 7]).iloc[::-1]
    (batch,) = hr.Loader(hr.Pipeline(frame).map(vision.Load()).batch(3))
    assert batch["path"] == paths[::-1] and batch["kind"] == list("aba")
    assert batch["id"].tolist() == columns["id"][::-1] and batch["weight"].dtype == "float32"
    assert np.array_equal(batch["image"][0], photo(8, 8, 2))
    gaps = hr.Pipeline(pandas.DataFrame({"n": pandas.array([2**60 + 1, None], "Int64")}))
    assert gaps[0]["n"] == 2**60 + 1 and gaps[1]["n"] is pandas.NA
    assert len(hr.Pipeline(frame[:0])) == 0


@pytest.mark.parametrize(("library", "maker"), [("pyarrow", "table"), ("polars", "DataFrame")])
def test_other_tables_give_plain_values(library, maker):
    table = getattr(pytest.importorskip(library), maker)(
        {"ids": [[1], [2, 3], []], "n": [7, 2**60 + 1, None]}
    )
    expected = [{"ids": [2, 3], "n": 2**60 + 1}, {"ids": [], "n": None}]
    assert list(hr.Pipeline(table[1:])) == expected
    assert list(hr.Pipeline({"ids": table["ids"], "n": table["n"]})[1:]) == expected


def test_a_mapping_gives_rows_that_are_copies(tmp_path):
    def edit(row):
        row["x"] += 1
        row["ids"].append(0)
        return row

    data = {"x": np.zeros((2, 3)), "ids": [[1], [2]], "n": pandas.Series([5, 6], index=[1, 0])}
    expected = {"x": np.ones((2, 3)), "ids": np.array([[1, 0], [2, 0]]), "n": np.array([5, 6])}
    assert plain(list(hr.Loader(hr.Pipeline(data).map(edit).batch(2), executor="threads"))) == plain(
        [expected]
    )
    assert not data["x"].any() and data["ids"] == [[1], [2]]
    np.savez(tmp_path / "a.npz", x=np.eye(3), y=np.arange(3))
    with np.load(tmp_path / "a.npz") as saved:
        rows = hr.Pipeline(saved)
    assert [row["x"].tolist() for row in rows.select(lambda row: row["y"] == 1)] == [[0, 1, 0]]


def test_a_column_that_runs_code_is_the_users_data():
    class Drawn:
        def __len__(self):
            return 4

        def __getitem__(self, index):
            return np.random.random()

    rows = hr.Pipeline({"luck": Drawn(), "n": range(4)}).batch(4)
    first, second = (plain(list(hr.Loader(rows, executor="inline"))) for _ in range(2))
    assert first == second


def test_a_mapping_by_index_is_still_its_samples():
    assert list(hr.Pipeline({0: "ab", 1: "cd", 2: "ef"})) == ["ab", "cd", "ef"]


@pytest.mark.parametrize(
    ("data", "text"),
    [
        ({"x": np.zeros(3), "y": [1, 2]}, "'x' has 3 rows and 'y' has 2"),
        ({"a.jpg": "cat", "b.jpg": "dog"}, r"'a.jpg' is a str.*list\(data.values\(\)\)"),
        ({"x": [1], "n": np.array(1)}, "'n' is a ndarray"),
        ({"a": {"label": 1}}, "'a' is a dict"),
        (pandas.DataFrame([[1, 2]], columns=["x", "x"]), "several columns named 'x'"),
    ],
)
def test_mistakes_are_explained(data, text):
    with pytest.raises((TypeError, ValueError), match=text):
        hr.Pipeline(data)
