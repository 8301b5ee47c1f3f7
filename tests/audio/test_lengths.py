"""Files whose header does not say how long they are."""

import io
import struct

import numpy as np
import pytest
import soundfile

import headrace as hr
from headrace import audio

RATE = 32000
ID3 = b"ID3\3\0\0\0\0\x40\0" + bytes(8192)
ID3V1 = b"TAG" + b"\xff" * 125
NOISE = np.random.default_rng(5).normal(0, 0.15, 30 * RATE)
HUM = 0.2 * np.sin(np.arange(3 * RATE) / 30)


def encoded(samples, format="MP3", subtype=None, rate=RATE):
    soundfile.write(file := io.BytesIO(), samples, rate, subtype, format=format)
    return file.getvalue()


def decoded(data):
    return soundfile.read(io.BytesIO(data), dtype="float32")[0]


def without_header(data):
    """The frames after the first, and how many samples they hold."""
    count_at = data.index(b"Xing") + 8
    return data[data.index(data[:2], count_at + 140) :], 1152 * int.from_bytes(data[count_at:][:4], "big")


def loaded(tmp_path, data):
    """The samples, once the path, a URL, the bytes, the duration and segments are seen to agree."""
    (path := tmp_path / "a.wav").write_bytes(data)
    (clip,) = hr.sources.audio_manifest(tmp_path).map(audio.Load())
    samples = clip["audio"]
    assert clip["duration"] == len(samples) / RATE
    assert np.array_equal(audio.Load()({"bytes": data})["audio"], samples)
    assert np.array_equal(audio.Load()(f"file://{path}")["audio"], samples)
    for start in (len(samples) // 3, len(samples) - RATE):
        segment = audio.Load()({"path": path, "offset": start / RATE, "duration": 1})["audio"]
        assert np.allclose(segment, samples[start : start + RATE], atol=1e-3)
    return samples


@pytest.mark.parametrize(("before", "after"), [(b"", b""), (ID3, ID3V1)], ids=["bare", "tags"])
@pytest.mark.parametrize("order", [1, -1], ids=["loud start", "quiet start"])
def test_an_mp3_without_a_header_is_decoded_whole(tmp_path, order, before, after):
    whole = encoded(np.r_[NOISE[:RATE], HUM, np.zeros(RATE)][::order])
    frames, count = without_header(whole)
    samples = loaded(tmp_path, before + frames + after)
    assert len(samples) == count
    assert np.allclose(samples[1105:][: 5 * RATE], decoded(whole), atol=1e-6)  # after the codec's delay
    assert audio.Load().outdates_cache_1(tmp_path / "a.wav") == (order == 1)


@pytest.mark.parametrize("count", [0, 20, 100_000])
def test_an_mp3_whose_header_miscounts(tmp_path, count):
    whole = encoded(np.r_[NOISE[:RATE], HUM])
    at = whole.index(b"Xing") + 8
    samples = loaded(tmp_path, whole[:at] + struct.pack(">I", count) + whole[at + 4 :])
    assert np.allclose(samples[0 if count else 1105 :][: 4 * RATE], decoded(whole), atol=1e-6)


@pytest.mark.parametrize(
    ("format", "subtype", "between"),
    [("MP3", None, b""), ("MP3", None, ID3V1 + ID3), ("OGG", "VORBIS", b""), ("FLAC", None, b"")],
    ids=["mp3", "tagged mp3", "ogg", "flac"],
)
@pytest.mark.parametrize("seconds", [1, 30])
def test_joined_files_are_decoded_one_after_another(tmp_path, format, subtype, between, seconds):
    first, second = encoded(NOISE[: seconds * RATE], format, subtype), encoded(HUM, format, subtype)
    samples = loaded(tmp_path, between.join([first, second, first]))
    assert np.allclose(samples, np.concatenate(list(map(decoded, [first, second, first]))), atol=1e-6)
    assert audio.Load().outdates_cache_1(tmp_path / "a.wav")
    assert not audio.Load().outdates_cache_1({"path": tmp_path / "a.wav", "offset": 0, "duration": 0.5})
    with pytest.raises(audio.AudioError, match=r"joins 1 channel.* at 32000 Hz with 1 at 48000 Hz"):
        audio.Load()({"bytes": first + encoded(HUM, format, subtype, 48000)})


@pytest.mark.parametrize("count", [0, 4096, 90_000])
def test_a_flac_file_that_counts_too_few(tmp_path, count):
    whole = encoded(HUM, "FLAC")
    assert np.array_equal(
        loaded(tmp_path, whole[:22] + struct.pack(">I", count) + whole[26:]), decoded(whole)
    )


@pytest.mark.parametrize(
    ("format", "chunk", "order", "size"),
    [("WAV", b"data", "<", 0), ("WAV", b"data", "<", 4096), ("AIFF", b"SSND", ">", 4104)],
)
def test_a_header_that_a_recorder_never_finished(tmp_path, format, chunk, order, size):
    whole = bytearray(data := encoded(np.r_[np.zeros(RATE), HUM], format))
    at = whole.index(chunk) + 4
    whole[4:8], whole[at : at + 4] = struct.pack(f"{order}I", at - 4 + size), struct.pack(f"{order}I", size)
    assert np.array_equal(loaded(tmp_path, bytes(whole)), decoded(data))


@pytest.mark.parametrize(
    "after", [ID3, b"bext\0\x10\0\0" + b"x" * 4096, bytes(5000)], ids=["tag", "chunk", "zeros"]
)
def test_what_follows_the_audio_of_a_wav_is_no_audio(tmp_path, after):
    whole = encoded(HUM, "WAV")
    assert np.array_equal(loaded(tmp_path, whole + after), decoded(whole))
    assert not audio.Load().outdates_cache_1(tmp_path / "a.wav")


@pytest.mark.parametrize("format", ["OGG", "AIFF", "AU", "NIST", "W64", "RF64", "MP3"])
def test_a_file_that_is_cut_off_is_an_error(format):
    whole = ID3 * (format == "MP3") + encoded(NOISE[: 3 * RATE], format)
    with pytest.raises(audio.AudioError, match="is cut off"):
        audio.Load()({"bytes": whole[: len(whole) * 4 // 5]})


def test_an_mp3_that_is_shorter_than_its_fraunhofer_header_says():
    frames, _ = without_header(encoded(NOISE[:RATE]))
    header = b"VBRI" + struct.pack(">HHHI", 1, 0, 75, 2 * len(frames))
    with pytest.raises(audio.AudioError, match="is cut off"):
        audio.Load()({"bytes": frames[:36] + header + frames[50:]})


def test_a_hole_in_an_mp3_without_a_header_is_an_error():
    frames, _ = without_header(encoded(NOISE[: 3 * RATE]))
    with pytest.raises(audio.AudioError, match=r"is damaged: .* in mid-stream"):
        audio.Load()({"bytes": frames[:9000] + bytes(900) + frames[9900:]})


def test_a_duration_from_a_wrong_header_does_not_cut():
    data = encoded(HUM) * 2
    with pytest.raises(audio.AudioError, match=r"lasts 6.00 s, but its record has the 3.00 s that its wrong"):
        audio.Load()({"bytes": data, "duration": 3.0})
