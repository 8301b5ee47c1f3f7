import numpy as np
import pytest
import soundfile
from support import tone

import headrace as hr
from headrace import audio
from headrace.audio import Vocabulary

FILES = {
    "Python": "['a', \"'\", ' ',\n '语',]",
    "JSON": '["a", "\'", " ", "\\u8bed"]',
    "object": '{"语": 3, "a": 0, "\'": 1, " ": 2}',
    "lines": "a\r\n'\r\n \r\n语\r\n\r\n",
    "a name for the space": "a\n'\n<space>\n语",
    "with ids": "a 0\n语 3\n' 1\n\u2581 2\n",
    "the space with an id": "a 0\n' 1\n  2\n语 3\n",
}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "gbk"])
@pytest.mark.parametrize("name", FILES)
def test_every_kind_of_file_gives_the_same_ids(tmp_path, name, encoding):
    (tmp_path / "vocab").write_bytes(FILES[name].encode(encoding))
    vocabulary = Vocabulary(tmp_path / "vocab", encoding="gbk" if encoding == "gbk" else None)
    assert vocabulary.encode("a' 语a").tolist() == [0, 1, 2, 3, 0]
    assert vocabulary.decode([0, 1, 2, 3, 0]) == "a' 语a"


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("['a', open('ran', 'w')]", "no plain Python or JSON list"),
        ("a\n\nb\n", "line 2: expected one token"),
        ("a 1\nb 2\n", "must be 0 to 1"),
        ("a\nb\na\n", "'a' twice"),
    ],
)
def test_a_bad_file_is_explained_and_never_run(tmp_path, monkeypatch, content, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "vocab").write_text(content)
    with pytest.raises(ValueError, match=message):
        Vocabulary("vocab")
    assert not (tmp_path / "ran").exists()


def test_tokens_in_brackets_are_no_list(tmp_path):
    (tmp_path / "vocab").write_text("[unk]\na\n[pad]\n")
    assert Vocabulary(tmp_path / "vocab").tokens == ("[unk]", "a", "[pad]")


def test_an_unknown_character_is_an_error_or_a_chosen_token():
    with pytest.raises(ValueError, match="'x' in 'ax' is not in the vocabulary"):
        Vocabulary(["a"]).encode("ax")
    assert Vocabulary(["<unk>", "a"], unknown="<unk>").encode("ax").tolist() == [1, 0]


def test_building_saving_and_decoding(tmp_path):
    built = Vocabulary.build(["ba", {"text": "a c"}], unknown="?")
    built.save(tmp_path / "vocab.json")
    assert Vocabulary(tmp_path / "vocab.json").tokens == ("<blank>", "?", " ", "a", "b", "c")
    assert built.decode([0, 3, 3, 0, 3, 4, 4], blank=0) == "aab"
    words = Vocabulary.build(["to be or not"], reserved=(), split=str.split)
    assert words.decode(words.encode("not to")) == "not to"
    with pytest.raises(ValueError, match="without its padding"):
        built.decode([3, -1])


@pytest.mark.parametrize("executor", ["threads", "processes"])
def test_a_manifest_becomes_padded_batches_in_five_lines(tmp_path, executor):
    for name, seconds in (("a", 1), ("b", 0.9)):
        soundfile.write(tmp_path / f"{name}.wav", tone(seconds, 8000), 8000)
    (tmp_path / "train").write_text("a.wav,ab, b\nb.wav,ba\n")
    clips = hr.sources.audio_manifest(tmp_path / "train").map(audio.Load(rate=16000))
    clips = clips.map(audio.Spectrogram(n_fft=320, hop=160)).map(Vocabulary(["a", "b", ",", " "]))
    (batch,) = hr.Loader(clips.bucket("duration", max_padded=300), executor=executor)
    long, short = np.argsort(-batch["duration"])
    assert batch["features"].shape == (2, 161, 101) and batch["features_lengths"][short] == 91
    assert batch["tokens"][long].tolist() == [0, 1, 2, 3, 1] and batch["tokens_lengths"][short] == 2
    assert batch["features"][short, :, :91].any(axis=0).all() and not batch["features"][short, :, 91:].any()
