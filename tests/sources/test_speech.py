import json
import os

import numpy as np
import pytest
import soundfile
from support import notes, tone

import headrace as hr
from headrace import audio
from headrace.sources import audio_manifest, kaldi

CLIPS = [("wav/a 1.wav", 'well, "she" said', 1.0), ("wav/b.flac", "你好 12", 0.5)]


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "wav").mkdir()
    for name, _, seconds in CLIPS:
        soundfile.write(tmp_path / name, tone(seconds), 16000)
    return tmp_path


def summary(pipeline, folder):
    return [(os.path.relpath(r["path"], folder), r.get("text"), r["duration"]) for r in pipeline]


def lines(row, before=""):
    quoted = ['"' + text.replace('"', '""') + '"' for _, text, _ in CLIPS]
    return before + "".join(row.format(*clip, q=q) + "\n" for clip, q in zip(CLIPS, quoted, strict=True))


def json_lines(entry):
    return "\n".join(json.dumps(entry(*clip), ensure_ascii=False) for clip in CLIPS)


MANIFESTS = {
    "commas": lines("{},{}"),
    "trailing separators": lines("{};{};"),
    "tabs": lines("{}\t{}"),
    "spaces": lines("{} {}"),
    "bars": lines("{}|{}"),
    "CSV": lines("{},{q}", "path,text\n"),
    "DeepSpeech": lines("{},123,{q}", "wav_filename,wav_filesize,transcript\n"),
    "reordered": lines("{q};{2};{0}", "My clips\n\nSentence;Duration (s);File\n").replace("0.5", "0,5"),
    "NeMo": json_lines(lambda p, t, d: {"audio_filepath": p, "duration": d, "text": t}),
    "WeNet": json_lines(lambda p, t, d: {"key": "k", "wav": p, "txt": t}),
    "PaddleSpeech": json_lines(lambda p, t, d: {"utt": "k", "feat": p, "feat_shape": [d], "text": t}),
    "PaddleSpeech, formatted": json_lines(
        lambda p, t, d: {"input": [{"feat": p, "shape": [98, 80]}], "output": [{"text": t}], "utt": "k"}
    ),
    "an array": json.dumps([{"path": p, "text": t} for p, t, _ in CLIPS], indent=2),
    "indented objects": "\n".join(json.dumps({"path": p, "text": t}, indent=2) for p, t, _ in CLIPS),
}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "gbk"])
@pytest.mark.parametrize("name", MANIFESTS)
def test_every_manifest_gives_the_same_records(folder, name, encoding):
    (folder / "train").write_bytes(MANIFESTS[name].replace("\n", "\r\n").encode(encoding))
    found = audio_manifest(folder / "train", encoding="gbk" if encoding == "gbk" else None)
    assert summary(found, folder) == CLIPS


def test_a_stated_duration_opens_no_file_and_segments_keep_their_place(folder):
    entries = [{"wav": "gone.wav", "duration": 3}, {"wav": "wav/a 1.wav", "start": 0.25, "end": 0.75}]
    (folder / "train").write_text("\n".join(map(json.dumps, entries)))
    found = audio_manifest(folder / "train")
    assert [(r["offset"], r["duration"]) for r in found] == [(0, 3), (0.25, 0.5)]
    assert np.allclose(found.map(audio.Load())[1]["audio"], tone(1)[4000:12000], atol=1e-4)


@pytest.mark.parametrize(
    ("times", "unit"),
    [
        ({"begin": 0.25, "stop": 0.375}, None),
        ({"start_time": 0.25, "end_time": 0.375}, None),
        ({"offset_ms": 250, "duration(ms)": 125}, None),
        ({"start_sample": 4000, "duration": 0.125}, None),
        ({"start": 250, "end": 375}, "ms"),
        ({"duration": 0.5, "start": 4000, "stop": 6000}, "samples"),
    ],
)
def test_times_are_known_by_their_names_and_units(folder, times, unit):
    entry = {"wav": "wav/b.flac", **times, "text": "a"}
    for text in (json.dumps(entry), ",".join(entry) + "\n" + ",".join(map(str, entry.values()))):
        (folder / "train").write_text(text)
        (record,) = audio_manifest(folder / "train", times=unit)
        assert (record["offset"], record["duration"]) == (0.25, 0.125)


@pytest.mark.parametrize(
    ("before", "row", "texts"),
    [
        (
            "client_id\tpath\tsentence\tlocale\n",
            "x\twav/b.flac\t{}\ten\n",
            ['"Hello," she said.', '"Unclosed', '"Whole."', 'Say "no"'],
        ),
        ("", "wav/b.flac,{}\n", ["hello,", "well, bye,"]),
    ],
)
def test_a_transcript_keeps_its_punctuation(folder, before, row, texts):
    (folder / "train").write_text(before + "".join(map(row.format, texts)))
    assert [record["text"] for record in audio_manifest(folder / "train")] == texts


def test_a_folder_is_read_through_its_metadata(folder):
    (folder / "metadata.csv").write_text(lines("{},{q}", "file_name,transcription\n"))
    assert summary(audio_manifest(folder), folder) == CLIPS
    (folder / "metadata.csv").rename(folder / "wav/metadata.csv")
    with pytest.raises(ValueError, match=r"pass one of wav.metadata\.csv"):
        audio_manifest(folder)


def test_a_missing_file_is_reported_by_the_loader_and_can_be_dropped(folder, caplog):
    (folder / "train").write_text("gone.wav,a\n" + lines("{},{}"))
    pipeline = audio_manifest(folder / "train").map(audio.Load()).bucket("duration", 10)
    assert "1 file(s) cannot be read" in caplog.text
    with pytest.raises(FileNotFoundError) as caught:
        list(hr.Loader(pipeline))
    assert "train line 1" in notes(caught.value)
    assert sum(len(batch["text"]) for batch in hr.Loader(pipeline, on_error="drop")) == 2


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("gone.wav,a\n", "line 1: none of the audio can be read.*pass root="),
        ("wav/b.flac,a\nsecond half\n", "line 2: expected a path and a transcript"),
        ('{"wav": "wav/b.flac"}\n{"wav": \n', "line 2: is no JSON"),
        ('{"file": "wav/b.flac"}', "line 1: names no audio file"),
        ('{"wav": "wav/b.flac", "duration": -1}', "expected the duration in seconds"),
        ('{"wav": "wav/b.flac", "txt": "a"}\n{"wav": "wav/b.flac"}', "line 2: has no transcript"),
        ("wav/b.flac\ta\t0.5\n", "More need a header"),
        ("u1\twav/b.flac\ta\nu2\twav/b.flac\tb\n", "line 1: .*More need a header"),
        ("path,gender,utterance\nwav/b.flac,f,a\n", "names no transcript. Name its column text"),
        ("path,duration,normalized_text\nwav/b.flac,1,a\n", "names no transcript"),
        ("wav,start,stop,wrd\nwav/b.flac,0,4000,a\n", 'Pass times="samples"'),
        ("path,start_frame,text\nwav/b.flac,3,a\n", "'start_frame' must be in seconds, ms or samples"),
        ("wav/b.flac,a\nwav/b.flac\n", "line 2: has no transcript"),
        ("wav/b.flac,good day,anna\nwav/b.flac,bye,ben\n", "more columns.*columns="),
        ("", "lists no audio"),
    ],
)
def test_a_bad_manifest_is_explained(folder, content, message):
    (folder / "train").write_text(content)
    with pytest.raises(ValueError, match=message):
        audio_manifest(folder / "train")


def test_declared_columns_leave_commas_in_the_transcript(folder):
    (folder / "train").write_text("wav/b.flac,well, good day,anna\nwav/b.flac,bye,ben\n")
    found = audio_manifest(folder / "train", columns=("path", "text", "speaker"))
    assert [(r["text"], r["speaker"]) for r in found] == [("well, good day", "anna"), ("bye", "ben")]


def test_a_duration_without_an_offset_cuts_a_longer_file(folder):
    entries = [{"audio_filepath": "wav/a 1.wav", "duration": seconds} for seconds in (0.4, 0.89, 0.9, 1.5, 0)]
    (folder / "train").write_text("\n".join(map(json.dumps, entries)))
    clips = list(audio_manifest(folder / "train").map(audio.Load()))
    assert [len(clip["audio"]) for clip in clips] == [6400, 14240, 16000, 16000, 16000]
    assert np.array_equal(clips[0]["audio"], clips[2]["audio"][:6400]) and clips[4]["duration"] == 1


def test_transcripts_without_a_recording(folder):
    (folder / "wav/x.trans.txt").write_text("b two\nlost three\n")
    (folder / "wav/a 1.txt").write_text("one")
    with pytest.raises(ValueError, match=r"1 transcript.* such as wav/lost.*skip_missing=True"):
        audio_manifest(folder)
    assert [record["text"] for record in audio_manifest(folder, skip_missing=True)] == ["one", "two"]


def test_classes_number_the_texts(folder):
    (folder / "train").write_text("wav/b.flac,stop\nwav/a 1.wav,go\n")
    found = audio_manifest(folder / "train", classes=["go", "left", "stop"])
    assert ([record["label"] for record in found], found.classes) == ([2, 0], ("go", "left", "stop"))
    with pytest.raises(ValueError, match="line 1: 'stop' is none of the 1 classes="):
        audio_manifest(folder / "train", classes=["go"])
    assert [r["label"] for r in kaldi(write_kaldi(folder, text="a y\nb x\n"), classes=["x", "y"])] == [1, 0]


SAID = ['"Dr. Who?" he asked, "in 1963"', '"Unclosed, 2 times', '"Whole."']
SPELLED = ['"Doctor Who?" he asked, "in nineteen sixty-three"', '"Unclosed, two times', '"Whole."']


def write_ljspeech(folder, row, before=""):
    (folder / "wavs").mkdir()
    for n in range(3):
        soundfile.write(folder / f"wavs/LJ0.1-{n}.wav", tone((n + 1) / 4), 16000)
    rows = (
        row.format(f"LJ0.1-{n}", *texts) + "\n" for n, texts in enumerate(zip(SAID, SPELLED, strict=True))
    )
    (folder / "metadata.csv").write_text(before + "".join(rows))


@pytest.mark.parametrize(
    ("before", "row", "texts"),
    [
        *[("", row, SPELLED) for row in ("{}|{}|{}", "wavs/{}.wav|{}|{}", "{}.wav|{}|{}", "wavs/{0}||{2}")],
        *[("", row, SAID) for row in ("{}|{}", "{}|{}|", "{}.wav|{}")],
        ("id|text|speaker\n", "{}|{}|ann", SAID),
    ],
)
def test_ljspeech(tmp_path, before, row, texts):
    write_ljspeech(tmp_path, row, before)
    expected = [(f"wavs/LJ0.1-{n}.wav", text, (n + 1) / 4) for n, text in enumerate(texts)]
    for given in (tmp_path, tmp_path / "metadata.csv"):
        assert summary(audio_manifest(given), tmp_path) == expected


@pytest.mark.parametrize("name", ["{0}", "wavs/{0}.wav"])
def test_a_speaker_is_not_taken_for_a_normalised_transcript(tmp_path, name):
    write_ljspeech(tmp_path, name + "|{1}|Ann Lee")
    with pytest.raises(ValueError, match=r"line 1: .*columns="):
        audio_manifest(tmp_path)
    found = audio_manifest(tmp_path, columns=("path", "text", "speaker"))
    assert (found[0]["text"], found[0]["speaker"]) == (SAID[0], "Ann Lee")


def levels(source):
    return [round(float(clip["audio"].mean()), 3) for clip in source.map(audio.Load())]


@pytest.fixture
def call(folder):
    soundfile.write(folder / "call.wav", np.tile([0.125, 0.375], (8000, 1)), 8000)
    return folder


@pytest.mark.parametrize(
    ("sides", "options"),
    [((1, 0), {}), ("BA", {}), (("right", "L"), {}), (([1], [0]), {}), ((2, 1), {"first_channel": 1})],
)
def test_a_manifest_picks_channels(call, sides, options):
    rows = "".join(f"call.wav,{side},a\n" for side in (*sides, ""))
    entries = [{"wav": "call.wav", "channel": side} for side in (*sides, None)]
    for content in ("path,channel,text\n" + rows, "\n".join(map(json.dumps, entries))):
        (call / "train").write_text(content)
        assert levels(audio_manifest(call / "train", **options)) == [0.375, 0.125, 0.25]
        assert levels(audio_manifest(call / "train", first_channel=None)) == [0.25] * 3


def test_a_channel_that_picks_nothing(call):
    for rows in ("wav/b.flac,1,a\n", "call.wav,BBC News,a\n"):
        (call / "train").write_text("path,channel,text\n" + rows)
        assert list(audio_manifest(call / "train")[0]) == ["path", "text", "duration"]
    (call / "train").write_text("path,channel,text\ncall.wav,1,a\ncall.wav,2,b\n")
    with pytest.raises(ValueError, match=r"line 3: names a channel past the 2 .*first_channel=1"):
        audio_manifest(call / "train")


@pytest.mark.parametrize(
    "files",
    [
        {"segments": "a a 0 1 1\nb a 0.5 -1 0\n"},
        {"segments": "a a 0 1 B\nb a 0.5 -1 A\n"},
        {"reco2file_and_channel": "a call B\nb call A\n"},
        {"reco2file_and_channel": "a call 2\nb call 1\n", "segments": "a a 0 1\nb b 0 1\n"},
    ],
)
def test_kaldi_picks_channels(call, files):
    source = kaldi(write_kaldi(call, **{"wav.scp": "a call.wav\nb call.wav\n"}, **files))
    assert levels(source) == [0.375, 0.125]
    assert source.map(audio.Load(mono=False))[0]["audio"].shape == (1, 8000)


def write_kaldi(folder, **files):
    (folder / "data").mkdir(exist_ok=True)
    defaults = {"wav.scp": "a  wav/a 1.wav\nb\twav/b.flac\n", "text": f"b {CLIPS[1][1]}\na {CLIPS[0][1]}\n"}
    for name, text in (defaults | files).items():
        (folder / "data" / name).write_text(text)
    return folder / "data"


def test_kaldi(folder):
    assert summary(kaldi(write_kaldi(folder)), folder) == CLIPS
    data = write_kaldi(folder, segments="u a 0.5 -1\nv a 0 0.25\n", text="u one\nv\n", utt2spk="u s\nv s\n")
    found = [(r["id"], r["text"], r["speaker"], r["offset"], r["duration"]) for r in kaldi(data)]
    assert found == [("u", "one", "s", 0.5, 0.5), ("v", "", "s", 0, 0.25)]


@pytest.mark.parametrize(
    ("files", "message"),
    [
        (
            {"wav.scp": "a touch ran |\n"},
            "line 1: 'touch ran |' is a shell pipe, which is never run.*list that file",
        ),
        ({"wav.scp": "a all.ark:12\n"}, "inside an archive"),
        ({"text": "a one\n"}, "wav.scp line 2: .* has no transcript for 'b'"),
        ({"text": "a one\nb two\nc three\n"}, "text line 3: .* has no utterance 'c'"),
        ({"text": "a one\nb two\na three\n"}, "line 3: 'a' is already on line 1"),
        ({"segments": "a c 0 1\n"}, "has no recording 'c'"),
        ({"segments": "a a 2 1\n"}, "a later end"),
        ({"segments": "a a 0 1 loud\n"}, "a channel after the end"),
    ],
)
def test_a_bad_kaldi_folder_is_explained(folder, monkeypatch, files, message):
    monkeypatch.chdir(folder)
    with pytest.raises(ValueError, match=message):
        kaldi(write_kaldi(folder, **files))
    assert not (folder / "ran").exists()


def test_public_sets_have_their_counts_and_load(real_data):
    speech = real_data / "speech"
    digits, books = audio_manifest(speech / "fsdd"), audio_manifest(speech / "librispeech")
    assert (len(digits), round(digits.info["seconds"]), len(books)) == (900, 391, 4)
    chapter = audio_manifest(speech / "librispeech/test-clean/1089/134691/1089-134691.trans.txt")
    assert chapter[0]["text"] == books[2]["text"] == "HE COULD WAIT NO LONGER"
    data = speech / "wenet/test/resources/dataset"
    assert list(kaldi(data)) == list(audio_manifest(data / "data.list", root=speech / "wenet"))
    assert kaldi(data)[0]["text"] == "广州市房地产中介协会分析"
    for clip in hr.Loader(hr.concat(digits, books, kaldi(data)).map(audio.Load())):
        assert len(clip["audio"]) == round(clip["duration"] * clip["rate"])
    with pytest.raises(ValueError, match="shell pipe, which is never run"):
        kaldi(speech / "manifests/kaldi_mini_librispeech")
