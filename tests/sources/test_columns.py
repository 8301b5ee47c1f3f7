"""An extra column never becomes part of a label, and a label's own commas stay."""

import pytest

import headrace as hr


def write(tmp_path, rests, separator=","):
    file = tmp_path / "list.txt"
    file.write_text("".join(f"pics/{i}.png{separator}{rest}\n" for i, rest in enumerate(rests)))
    return file


@pytest.mark.parametrize(
    ("separator", "rests", "columns", "texts"),
    [
        (",", ["oak,Leeds", "elm,York"], "path,label,town", ["oak", "elm"]),
        (", ", ["oak, Leeds", "elm, York"], "path,label,town", ["oak", "elm"]),
        (",", ["oak, test", "elm, train"], "path,label,split", ["oak", "elm"]),
        (",", ['"oak, red",New York', "elm,Old York"], "path,label,town", ["oak, red", "elm"]),
        (",", ["oak, red,New York", "elm,Old York"], "path,label,town", ["oak, red", "elm"]),
        (",", ["oak,", "elm,blurred a bit"], "path,label,note", ["oak", "elm"]),
        (",", ["1,000 oaks,s1", "one elm,s2"], "path,text,writer", ["1,000 oaks", "one elm"]),
        (";", ["0,5;red oak", "0,7;elm"], "path,weight,label", ["red oak", "elm"]),
        ("|", ["An oak.| an oak", "An elm.| an elm"], "path,text,plain", ["An oak.", "An elm."]),
        (" ", ["red oak valid", "elm train"], "path,label,split", ["red oak", "elm"]),
        (" ", ["4 red oak", "7 elm"], "path,number,label", ["red oak", "elm"]),
        (" ", ["oak train"] * 1200 + ["elm train"], "path,label,split", ["oak"] * 1200 + ["elm"]),
    ],
    ids=range(12),
)
def test_an_extra_column_is_refused_until_it_is_named(tmp_path, separator, rests, columns, texts):
    file = write(tmp_path, rests, separator)
    with pytest.raises(ValueError, match=r"list.txt line 1: .* more columns.* columns=\("):
        hr.sources.image_list(file)
    assert [r["text"] for r in hr.sources.image_list(file, columns=columns.split(","))] == texts
    assert [r["text"] for r in hr.sources.image_list(file, columns=("path", "label"))] == rests


@pytest.mark.parametrize(
    ("separator", "rests"),
    [
        (",", ["goldfish, Carassius auratus", "hen, biddy"]),
        (", ", ["Well, I never did.", "Yes, sir, at once"]),
        (",", ["天气很好,我们走吧", "是的,先生,马上来", "不,谢谢"]),
        (",", ["oak,red", "elm", "ash"]),
        (",", ["oak,red"] * 1200 + ["elm", "ash"]),
        ("\t", ["oak,train", "elm,test"]),
        (" ", ["red oak", "wych elm"]),
        (" ", ["grade 1", "grade 2"]),
        (" ", ["Volvo C30 2012", "Audi 100 Wagon 1994"]),
    ],
    ids=range(9),
)
def test_separators_within_labels_stay(tmp_path, separator, rests):
    assert [r["text"] for r in hr.sources.image_list(write(tmp_path, rests, separator))] == rests


def test_quotes_settle_it_too(tmp_path):
    assert hr.sources.image_list(write(tmp_path, ['"b,c"', '"a,c"'])).classes == ("a,c", "b,c")


@pytest.mark.parametrize("separator", "\t,; ")
@pytest.mark.parametrize("header", ["", "Teil,Bild,Klasse\n"])
def test_columns_may_put_the_path_anywhere(tmp_path, separator, header):
    (tmp_path / "list").write_text(f"{header}x,a.png,7\ny,b.png,3\n".replace(",", separator))
    found = hr.sources.image_list(tmp_path / "list", "/", columns="part,path,label")
    assert list(found) == [{"path": "/a.png", "label": 7}, {"path": "/b.png", "label": 3}]
    with pytest.raises(ValueError, match='one of them "path"'):
        hr.sources.image_list(tmp_path / "list", columns=["label"])


def test_paddleocr_boxes_are_no_labels(tmp_path):
    file = write(
        tmp_path, ["[]", '[{"transcription": "EXIT", "points": [[1, 1], [9, 1], [9, 5], [1, 5]]}]'], "\t"
    )
    with pytest.raises(ValueError, match=r"PaddleOCR's detection lists.*box_list"):
        hr.sources.image_list(file)
