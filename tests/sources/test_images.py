import os
import pickle

import pytest
from support import notes

import headrace as hr

RECORDS = [("a/photo (2).jpg", 3), ("小猫咪/图片,1.PNG", 0), ("b.jpeg", 12)]


def read(tmp_path, content, **options):
    (tmp_path / "train.list").write_bytes(content if isinstance(content, bytes) else content.encode())
    records = hr.sources.image_list(tmp_path / "train.list", **options)
    return [(os.path.relpath(r["path"], tmp_path).replace(os.sep, "/"), r.get("label")) for r in records]


def written(row="{}\t{}", newline="\n", before=""):
    return before + "".join(row.format(*record) + newline for record in RECORDS)


DIALECTS = {
    "tabs": written(),
    "spaces": written("{} {}"),
    "runs of spaces": written("  {}   {} "),
    "commas": written("{},{}"),
    "quotes": written('"{}","{}"'),
    "semicolons": written("{}; {};"),
    "quoted with spaces": written('"{}" {}'),
    "CRLF": written(newline="\r\n"),
    "CR": written(newline="\r"),
    "no last newline": written().rstrip(),
    "blank lines": written(newline="\n\n \t\n"),
    "empty rows": written('"{}",{}', newline="\n,\n"),
    "backslashes": written().replace("/", "\\"),
    "header": written(before="path\tlabel\n"),
    "title and header": written('"{}",{}', before="My photos\n\nFile name,Class\n"),
    "label first": written('{1},x,"{0}"', before="label,note,image\n"),
    "an id column": written('7,"{}",{},cat', before="id,filename,label,class\n"),
    "label first, no header": written("{1}\t{0}"),
    "unknown headings": written("{};{}", before="Bild;Klasse\n").replace(";3", ";3,0"),
    "pandas' index": written("7\t{}\t{}", before="\tpath\tlabel\n"),
    "an empty first cell": written("\t{}\t{}", before="note\tpath\tlabel\n"),
    "indented": written("\t{}\t{}"),
    "blanks after quotes": written('"{}" ,x,{}', before="path,note,label\n"),
    "comment": written(before="# made on Monday\n"),
    "savetxt labels": written("{} {:.18e}"),
    "float labels": written("{}\t{}.0"),
    **{name: written(before="\ufeff").encode(name) for name in ("utf-8", "utf-16-be", "utf-16-le")},
}


@pytest.mark.parametrize("name", DIALECTS)
def test_every_dialect_gives_the_same_records(tmp_path, name):
    assert read(tmp_path, DIALECTS[name]) == RECORDS


@pytest.mark.parametrize(
    "line", ["c.jpg", "c.jpg\t1.5", "c.jpg\t1\t2", "c.jpg 1 2", "\t4", "c.jpg\tcat", "?"]
)
@pytest.mark.parametrize("separator", ["\t", " ", ","])
def test_a_bad_line_gives_the_file_the_line_and_what_was_expected(tmp_path, line, separator):
    with pytest.raises(
        ValueError, match=r"train.list line 3: expected a path and an integer label, but found"
    ):
        read(tmp_path, f"a.jpg\t1\n\n{line}\nb.jpg\t2\n".replace("\t", separator))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "lists no images"),
        ("what is this\na.jpg 1\n", "line 1: expected a path and an integer label"),
        ("My list v1.2\na.jpg cat\nb.jpg dog\n", "line 1: expected an image's path.*remark"),
        ("a.jpg,1\nTotal,1\n", "line 2: expected an image's path"),
        ("a.jpg\nb.jpg 1\n", "line 2: expected a path alone"),
        ("a.jpg 1\ncafés.jpg 2\n".encode("cp1252"), "line 2: expected utf-8 text.*encoding="),
        (
            b"\xff\xd8\xff\xe0\x00\x10JFIF",
            "line 1: expected utf-8 text, but found the byte 0xff. If this is a text",
        ),
        ("x" * (2 << 20), "at most 1,048,576 characters"),
        ("a.jpg 1\n\x1b[2Jb.jpg x\n", r"\\x1b\[2J"),
        ("image,breed,split\na.jpg,pug,val\n", "line 1: the header .* names no label. Name its column label"),
    ],
    ids=range(10),
)
def test_what_is_no_list_is_explained(tmp_path, content, message):
    with pytest.raises(ValueError, match=message):
        read(tmp_path, content)


def test_encoding_root_and_absolute_paths(tmp_path):
    content = f"cafés.jpg -1\n{tmp_path}/b.x 2\n".encode("cp1252")
    assert read(tmp_path, content, root=tmp_path / "r", encoding="cp1252") == [
        ("r/cafés.jpg", -1),
        ("b.x", 2),
    ]


def test_paths_alone_have_no_labels(tmp_path):
    assert read(tmp_path, "path\na b.jpg\nc.png\n") == [("a b.jpg", None), ("c.png", None)]


def test_labels_may_be_names_or_any_text(tmp_path):
    (tmp_path / "names.csv").write_text('image,class\na.jpg,dog\nb.jpg,"cat, big"\nc.jpg,dog\n')
    found = hr.sources.image_list(tmp_path / "names.csv")
    assert (found.classes, [record["label"] for record in found]) == (("cat, big", "dog"), [1, 0, 1])
    fixed = hr.sources.image_list(tmp_path / "names.csv", labels="names", classes=["x", "dog", "cat, big"])
    assert fixed[1] == {"path": str(tmp_path / "b.jpg"), "label": 2}
    texts = ["007", "1,5", '"Hi"', "see b.jpg", "# 1"]
    (tmp_path / "words").write_text("".join(f"a.png\t{text}\n" for text in texts))
    assert [record["text"] for record in hr.sources.image_list(tmp_path / "words")] == texts
    (tmp_path / "digits").write_text("a.png\t007\nb.png\t12\nc.png\tA1\n")
    with pytest.raises(ValueError, match=r'line 3: .* pass labels="names" or "text"'):
        hr.sources.image_list(tmp_path / "digits")
    assert hr.sources.image_list(tmp_path / "digits", labels="text")[0]["text"] == "007"


def test_a_long_list_is_read_as_its_lines_would_be_singly(tmp_path):
    lines = [f"dir\\{'猫' * (i % 3)}{i}.{('jpg', 'JPEG')[i % 2]}\t{i * 37 % 1001}" for i in range(60_000)]
    lines[20_000], lines[40_000] = "", '"quoted 1.png"\t5'
    (tmp_path / "long").write_text("path\tlabel\n" + "\n".join(lines))
    found, lines = hr.sources.image_list(tmp_path / "long", root="/"), list(filter(None, lines))
    for i in (0, 19_999, 20_000, 39_999, *range(1, len(lines), 997), len(lines) - 1):
        path, label = lines[i].replace("\\", "/").replace('"', "").split("\t")
        assert found[i] == {"path": f"/{path}", "label": int(label)}
    with pytest.raises(ZeroDivisionError) as caught:
        found.map(lambda _: 1 / 0)[-1]
    assert "long line 60001 " in notes(caught.value)


def test_public_lists(real_data):
    for file in real_data.glob("lists/paddleocr_rec/*.txt"):
        expected = [line.split("\t")[1] for line in file.read_text().splitlines()]
        assert [record["text"] for record in hr.sources.image_list(file)] == expected
    for file in real_data.glob("lists/paddleclas_flowers102/*.txt"):
        expected = [int(line.split()[1]) for line in file.read_text().splitlines()]
        assert [record["label"] for record in hr.sources.image_list(file)] == expected
    records = hr.sources.image_list(real_data / "lists/paddleclas_flowers102/val_list.txt")
    assert (len(records), records[0]["label"]) == (200, 0)
    assert records[0]["path"].endswith("flowers102/jpg/image_06773.jpg")


def touch(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).touch()


def test_a_folder_for_each_class(tmp_path, caplog):
    touch(tmp_path, "dog/b.JPG", "dog/more/a.png", "cat/1.jpg", "cat/notes.txt", "cat/._1.jpg", ".git/x.jpg")
    (tmp_path / "cow").mkdir()
    records = hr.sources.image_folder(tmp_path)
    assert records.classes == records.shuffle().split(0.5, 0.5)[0].batch(2).classes == ("cat", "cow", "dog")
    expected = [("cat/1.jpg", 0), ("dog/b.JPG", 2), ("dog/more/a.png", 2)]
    assert list(pickle.loads(pickle.dumps(records))) == [
        {"path": str(tmp_path / p), "label": n} for p, n in expected
    ]
    assert "left out 1 file(s)" in caplog.text


def test_a_flat_folder_has_no_classes(tmp_path):
    touch(tmp_path, "b.jpg", "a.jpg")
    records = hr.sources.image_folder(tmp_path.name, root=tmp_path.parent)
    assert (records.classes, list(records)) == (
        (),
        [{"path": str(tmp_path / name)} for name in ("a.jpg", "b.jpg")],
    )


def test_folders_that_cannot_be_read_as_classes_are_explained(tmp_path):
    with pytest.raises(ValueError, match="holds no images"):
        hr.sources.image_folder(tmp_path)
    with pytest.raises(IsADirectoryError, match="image_folder"):
        hr.sources.image_list(tmp_path)
    touch(tmp_path, "cat/1.jpg", "stray.jpg")
    with pytest.raises(ValueError, match=r"in no class, such as stray\.jpg"):
        hr.sources.image_folder(tmp_path)
    (tmp_path / "cat/loop").symlink_to(tmp_path)
    with pytest.raises(ValueError, match="links back"):
        hr.sources.image_folder(tmp_path)
