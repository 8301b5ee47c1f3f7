"""Validation and test sets take their training set's numbers."""

from pathlib import Path

import pytest
import soundfile
from support import photo, save, tone

from headrace.sources import audio_manifest, image_folder, image_list


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def listed(name, *labels, header=""):
    Path(name).write_text(header + "".join(f"{i}.jpg,{label}\n" for i, label in enumerate(labels)))
    return name


def folders(*names):
    for name in names:
        save(Path("trees", name, "0.jpg"), photo(8, 8))


def labels_of(pipeline):
    return [record["label"] for record in pipeline]


@pytest.mark.parametrize(
    ("training", "other"),
    [("train.csv", "test_public.csv"), ("train_aug.txt", "val.txt"), ("treesTrain.list", "treesDev.list")],
)
def test_a_list_that_lacks_a_class(training, other):
    listed(training, "ash", "elm", "oak")
    assert labels_of(image_list(listed(other, "oak", "ash"))) == [2, 0]
    assert labels_of(image_list(other, classes=())) == [1, 0]


def test_other_classes_keep_their_own_numbers_and_some_others_are_refused():
    listed("train.csv", "ash", "elm", "oak")
    assert labels_of(image_list(listed("test.csv", "yew", "fir"))) == [1, 0]
    with pytest.raises(ValueError, match=r"lacks \('yew'\).*classes="):
        image_list(listed("val.csv", "oak", "yew"))


def test_texts_keep_their_own_numbers_unless_the_header_calls_them_classes():
    words = [f"w{letter}" for letter in "abcdefghij"]
    for heading, first in (("text", 0), ("class", 1)):
        listed("train.csv", *words, header=f"path,{heading}\n")
        assert labels_of(image_list(listed("val.csv", *words[1:], header=f"path,{heading}\n")))[0] == first


def test_an_unreadable_file_that_is_no_namesake_is_passed_over():
    Path("train_log.txt").write_bytes(b"\xff\x00")
    assert labels_of(image_list(listed("val.txt", "oak", "ash"))) == [1, 0]


@pytest.mark.parametrize(
    ("training", "other"), [("train", "val_hard"), ("train_aug", "val"), ("train/train", "test/test")]
)
def test_a_root_of_splits(training, other):
    folders(f"{training}/ash", f"{training}/elm", f"{training}/oak", f"{other}/ash", f"{other}/oak")
    with pytest.raises(ValueError, match="split="):
        image_folder("trees")
    assert labels_of(image_folder("trees", split=other.split("/")[0])) == [0, 2]


def test_train_may_be_a_class():
    folders("bus", "train")
    assert image_folder("trees").classes == ("bus", "train")


def test_a_root_of_recordings():
    for name in ("train/a", "train/b", "test/c"):
        Path("talk", name).parent.mkdir(parents=True, exist_ok=True)
        soundfile.write(f"talk/{name}.wav", tone(0.1), 16000)
    with pytest.raises(ValueError, match="split='train'"):
        audio_manifest("talk")
    assert len(audio_manifest("talk", split="train")) == 2


@pytest.mark.parametrize(
    "text",
    [
        "oak\nred ash\n",
        "1 red ash\n0 oak\n",
        "Trees,\n,\nid,name\n0.0,oak\n,\n1.0,red ash\n",
        '["oak", "red ash"]',
        '{"red ash": 1, "oak": 0}',
    ],
)
def test_a_file_of_classes(text):
    Path("names").write_text(text)
    assert labels_of(image_list(listed("all.csv", "red ash", "oak"), classes="names")) == [1, 0]


def test_a_translation_is_not_taken_for_the_normalised_transcript():
    soundfile.write("a.wav", tone(0.1), 16000)
    Path("list.txt").write_text("a.wav|good morning|bom dia\na.wav|see you soon|até logo\n", "utf-8")
    with pytest.raises(ValueError, match="columns="):
        audio_manifest("list.txt")
    assert audio_manifest("list.txt", columns=("path", "text", "other"))[1]["text"] == "see you soon"
