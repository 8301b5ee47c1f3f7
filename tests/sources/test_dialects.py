"""Random records survive every way of saving them, and random damage gives only clear errors."""

import csv
import io
import json
import random
import tracemalloc
from dataclasses import dataclass

import pytest
import soundfile
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from support import photo, save, tone

import headrace as hr
from headrace.audio import Vocabulary
from headrace.parsing import json_file, reader
from headrace.parsing.json_file import JsonReader

seeded = settings(
    max_examples=150, deadline=None, derandomize=True, database=None, suppress_health_check=list(HealthCheck)
)


@dataclass
class Dialect:
    separator: str
    quoting: int
    newline: str
    encoding: str
    above: int  # 1 for a header, 2 for a title too
    empty_rows: bool
    backslashes: bool

    def write(self, file, header, rows):
        text = io.StringIO()
        writer = csv.writer(text, delimiter=self.separator, quoting=self.quoting, lineterminator=self.newline)
        writer.writerows([["数据集 of Monday"], [], header][(3, 2, 0)[self.above] :])
        for path, *rest in rows:
            writer.writerow([path.replace("/", "\\") if self.backslashes else path, *rest])
            writer.writerows([[], [""] * len(header)] * self.empty_rows)
        file.write_bytes(text.getvalue().encode(self.encoding))
        return file

    @property
    def declared(self):
        return None if self.encoding in ("utf-8", "utf-8-sig", "utf-16") else self.encoding


dialects = st.builds(
    Dialect,
    st.sampled_from("\t,; "),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL, csv.QUOTE_NONNUMERIC]),
    st.sampled_from(["\n", "\r\n", "\r"]),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "gbk"]),
    st.integers(0, 2),
    st.booleans(),
    st.booleans(),
)
words = st.lists(st.sampled_from(["a", "Zq", "7", "(2)", "图片", ",", ";", "'", " ", "_", "."]), max_size=4)
texts = words.map(lambda parts: "x" + "".join(parts) + "y")
quotations = texts | texts.map('say "{}"'.format)


def paths(suffix):
    return st.lists(texts, min_size=1, max_size=2).map(lambda parts: "/".join(parts) + suffix)


def rows(*columns):
    return st.lists(st.tuples(*columns), min_size=1, max_size=6, unique_by=lambda row: row[0])


@seeded
@given(dialects, rows(paths(".jpg"), st.integers(0, 999)) | rows(paths(".PNG"), quotations))
def test_image_lists(tmp_path, dialect, records):
    found = hr.sources.image_list(
        dialect.write(tmp_path / "list", ["path", "label"], records), root="/", encoding=dialect.declared
    )
    assert [(r["path"][1:], r.get("text", r["label"])) for r in found] == records


@seeded
@given(dialects, rows(paths(".wav"), quotations, st.floats(0.5, 20)))
def test_manifests(tmp_path, dialect, records):
    dialect.above = dialect.above or 1
    file = dialect.write(tmp_path / "list", ["path", "text", "duration"], records)
    found = hr.sources.audio_manifest(file, root="/", encoding=dialect.declared)
    assert [(r["path"][1:], r["text"], r["duration"]) for r in found] == records


@seeded
@given(dialects, rows(paths(".jpg"), texts, *[st.integers(0, 99)] * 2, *[st.integers(100, 900)] * 2))
def test_box_lists(tmp_path, dialect, records):
    file = dialect.write(tmp_path / "list", ["path", "label", "x1", "y1", "x2", "y2"], records)
    found = hr.sources.box_list(file, root="/", encoding=dialect.declared)
    assert [(r["path"][1:], found.classes[r["labels"][0]], *r["boxes"][0]) for r in found] == records


values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text(max_size=30),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=3), inner, max_size=3),
)


@seeded
@given(st.lists(values, max_size=5), st.integers(1, 40), st.sampled_from([None, 1]))
def test_json_is_read_alike_wherever_its_chunks_end(tmp_path, monkeypatch, elements, chunk, indent):
    monkeypatch.setattr(reader, "_CHUNK", chunk)
    monkeypatch.setattr(json_file, "_SHORT_VALUE", 0)
    (tmp_path / "a.json").write_text(json.dumps(elements, indent=indent))
    assert [value for _, value in JsonReader(str(tmp_path / "a.json"), None).elements()] == elements


def test_json_holds_whatever_python_writes(tmp_path):
    elements = [{"area": float("inf"), "id": 1 << 70, "file_name": "caf\udce9.jpg"}, float("nan")]
    (tmp_path / "a.json").write_text(json.dumps(elements, indent=1))
    assert repr(list(JsonReader(str(tmp_path / "a.json"), None).elements())) == repr(
        list(zip((2, 7), elements, strict=True))
    )


@pytest.mark.parametrize("item", ["[]", '"]\\"]"', '"\\\\"', '{"a": 0.5}'])
def test_a_json_element_past_the_limit_is_refused_without_being_built(tmp_path, monkeypatch, item):
    monkeypatch.setattr(reader, "_CHUNK", 4099)
    monkeypatch.setattr(json_file, "_SHORT_VALUE", 5000)
    monkeypatch.setattr(json_file, "LONGEST_VALUE", limit := 1 << 20)
    count = limit // (len(item) + 1)
    fits, too_long = (f"[{','.join([item] * n)}]" for n in (count - 9, count + 4099))
    (tmp_path / "a.json").write_text(f"[{fits},\n{too_long}]")
    elements = JsonReader(str(tmp_path / "a.json"), None).elements()
    assert next(elements) == (1, json.loads(fits))
    tracemalloc.start()
    try:
        with pytest.raises(ValueError, match=r"a\.json line 2: .* longer than the limit"):
            next(elements)
        assert tracemalloc.get_traced_memory()[1] < 3 * limit
    finally:
        tracemalloc.stop()


COCO = {
    "images": [{"id": 1, "file_name": "a.jpg", "width": 40, "height": 30}],
    "annotations": [{"image_id": 1, "category_id": 2, "bbox": [1, 2, 10, 10], "iscrowd": 0}],
    "categories": [{"id": 2, "name": "cat"}],
}
BOX = "<bndbox><xmin>1</xmin><ymin>2</ymin><xmax>9</xmax><ymax>9</ymax></bndbox>"
SIZE = "<size><width>40</width><height>30</height></size>"
XML = '<?xml version="1.0" encoding="latin-1"?>'
XML += f"<annotation>{SIZE}<object><name>a</name>{BOX}</object></annotation>"
# For each parser: the file that is damaged, its content, and what is opened.
SOUND = [
    ("image_list", "f", 'path,label\na.jpg,1\n"b c.jpg",2\n', "f"),
    ("box_list", "f", "a.jpg\t1\t1,2,20,25\na.jpg\t2\t3,4,9,9\n", "f"),
    ("box_list", "f", "file,class,xmin,ymin,xmax,ymax\na.jpg,cat,1,2,20,25\n", "f"),
    ("wider", "f", "a.jpg\n1\n1 2 9 9 0 0 0 0 0 0\na.jpg\n0\n0 0 0 0 0 0 0 0 0 0\n", "f"),
    ("coco", "f", json.dumps(COCO), "f"),
    ("voc", "a.xml", XML, "."),
    ("voc", "f", "a.jpg a.xml\n", "f"),
    ("yolo", "a.txt", "0 0.5 0.5 0.2 0.2\n1 0.1 0.1 0.5 0.1 0.5 0.6\n", "."),
    ("yolo", "f.yaml", "path: .\ntrain: [.]\nnames: {0: a, 1: b}\n", "f.yaml"),
    ("audio_manifest", "f", 'a.wav,hello\na.wav,"a, b"\n', "f"),
    ("audio_manifest", "f", '{"wav": "a.wav", "txt": "a", "start": 0, "end": 0.1, "feat_shape": [1]}\n', "f"),
    ("kaldi", "segments", "u r 0 0.1\nv r 0.05 -1\n", "."),
    ("kaldi", "wav.scp", "r a.wav\n", "."),
    ("Vocabulary", "f", "['a', 'b', ' ']", "f"),
    ("Vocabulary", "f", "a 0\nb 1\n", "f"),
]
ROUNDS = 250
PIECES = [
    *(piece.encode() for piece in "\0\t\r\n\"',;|#{}[]<>&:-.\\ \x1b\ufeff\x85\u2028²٣"),
    *(
        b"\xff",
        b"null",
        b"1e999",
        b"9" * 30,
        b"9" * 5000,
        b"-1",
        b"NaN",
        b"[]",
        b"{}",
        b"true",
        b'""',
        b".jpg",
    ),
]


@pytest.mark.filterwarnings("ignore:invalid escape")
@pytest.mark.parametrize(("parser", "name", "text", "opened"), SOUND, ids=range(len(SOUND)))
def test_damaged_files_give_only_clear_errors(tmp_path, parser, name, text, opened):
    save(tmp_path / "a.jpg", photo(30, 40))
    soundfile.write(tmp_path / "a.wav", tone(0.2), 16000)
    for other, content in (("a.xml", XML), ("a.txt", "0 .5 .5 .2 .2"), ("wav.scp", "r a.wav")):
        (tmp_path / other).write_text(content)
    parse, rng, refused = getattr(hr.sources, parser, Vocabulary), random.Random(0), 0
    for attempt in range(ROUNDS):
        data = bytearray(text.encode())
        for _ in range(rng.randint(1, 3) * bool(attempt)):
            start = rng.randrange(len(data) + 1)
            data[start : start + rng.choice([0, 1, 1, 2, 5, 99])] = rng.choice([b"", *PIECES])
        if name == "f.yaml":
            data = data.replace(b"\\", b"").replace(b"..", b".")  # stay inside the test's folder
        (tmp_path / name).write_bytes(data)
        try:
            found = parse(tmp_path / opened)
            assert parser == "Vocabulary" or all(isinstance(record["path"], str) for record in found)
        except ValueError as error:
            assert attempt and str(error).isprintable(), data
            assert str(tmp_path) in str(error) or "vocabulary" in str(error), data
            refused += 1
    assert refused > ROUNDS // 20
