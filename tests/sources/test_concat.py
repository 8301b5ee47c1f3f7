import pytest
from support import photo, save

import headrace as hr
from headrace.vision import Load


@pytest.fixture
def folder(tmp_path):
    def made(*classes, **options):
        for name in classes:
            save(tmp_path / "+".join(classes) / name / "0.png", photo(8, 8))
        return hr.sources.image_folder(tmp_path / "+".join(classes), **options)

    return made


def test_sets_that_are_numbered_apart_are_not_joined(folder):
    for other in (folder("bee", "moth"), folder("bee", "moth").map(Load()).shuffle(), folder("car", "van")):
        with pytest.raises(ValueError, match=r"label 0 is '(bee|car)' in one and 'ant' in another.*classes="):
            hr.concat(folder("ant", "bee"), other)


def test_sets_that_agree_are(folder):
    names = ["ant", "bee", "moth"]
    for other in (folder("bee", "moth", classes=names), folder(*names)[1:]):
        both = hr.concat(folder("ant", "bee"), other)
        assert [both.classes[record["label"]] for record in both] == ["ant", "bee", "bee", "moth"]


def test_a_map_may_number_a_part_anew(folder):
    shifted = folder("car", "van").map(lambda record: record | {"label": record["label"] + 2})
    assert [record["label"] for record in hr.concat(folder("ant", "bee"), shifted)] == [0, 1, 2, 3]


def test_texts_to_recognise_are_no_classes(tmp_path):
    (tmp_path / "a.txt").write_text("1.jpg\tSALE\n2.jpg\tExit\n")
    (tmp_path / "b.txt").write_text("3.jpg\tPush\n")
    both = hr.concat(*(hr.sources.image_list(tmp_path / name) for name in ("a.txt", "b.txt")))
    assert [record["text"] for record in both] == ["SALE", "Exit", "Push"]
