import struct

import numpy as np
import pytest
import soundfile
from support import MiB, linux_only, run_script, tone

import headrace as hr
from headrace import audio


def written(path, samples=None, rate=16000, **options):
    soundfile.write(path, tone(1, rate) if samples is None else samples, rate, **options)
    return path


@pytest.mark.parametrize(
    ("name", "subtype", "tolerance"),
    [
        *[("a.wav", "PCM_U8", 0.02), ("a.wav", "PCM_16", 1e-3), ("a.wav", "PCM_24", 1e-3)],
        *[("a.wav", "PCM_32", 1e-3), ("a.wav", "FLOAT", 1e-3), ("a.wav", "DOUBLE", 1e-3)],
        *[("a.flac", "PCM_24", 1e-3), ("a.mp3", "MPEG_LAYER_III", 0.1), ("a.ogg", "OPUS", 0.05)],
    ],
)
@pytest.mark.parametrize(("rate", "channels"), [(16000, 1), (8000, 2), (48000, 2)])
def test_every_format_rate_and_width_gives_the_same_signal(
    tmp_path, name, subtype, tolerance, rate, channels
):
    samples = tone(1, rate)[:, None] * ([1] if channels == 1 else [1.2, 0.8])
    path = written(tmp_path / name, samples, rate, subtype=subtype)
    record = audio.Load(rate=16000)(path)
    assert (record["rate"], record["audio"].dtype, record["audio"].shape) == (16000, "float32", (16000,))
    assert np.abs(record["audio"] - tone(1))[800:-800].max() < tolerance
    assert np.array_equal(audio.Load(16000)({"bytes": path.read_bytes()})["audio"], record["audio"])
    assert audio.Load(16000, mono=False)(path)["audio"].shape == (channels, 16000)


@pytest.mark.parametrize("name", ["a.wav", "a.flac"])
def test_a_segment_is_read_alone(tmp_path, name):
    path = written(tmp_path / name, tone(600))
    pipeline = hr.Pipeline([{"path": path, "offset": 500.25, "duration": 0.5}]).map(audio.Load())
    (segment,) = hr.Loader(pipeline, memory="1MiB")
    assert np.array_equal(segment["audio"], soundfile.read(path, 8000, 8004000, dtype="float32")[0])
    assert len(audio.Load()({"path": path, "offset": 599, "duration": 1.01})["audio"]) == 16000
    with pytest.raises(
        audio.AudioError, match=r"lasts 600.000 s, so it has no segment from 599.000 s to 604"
    ):
        audio.Load()({"path": path, "offset": 599, "duration": 5})
    with pytest.raises(hr.BudgetError):
        list(hr.Loader(hr.Pipeline([path]).map(audio.Load()), memory="1MiB"))
    with pytest.raises(audio.AudioError, match="past the limit of 60"):
        audio.Load(max_seconds=60)(path)


@pytest.mark.parametrize(("name", "subtype"), [("a.mp3", None), ("a.ogg", "VORBIS"), ("a.ogg", "OPUS")])
def test_a_segment_of_a_lossy_file_equals_the_full_decode(tmp_path, name, subtype):
    time = np.arange(6 * 48000) / 48000
    path = written(
        tmp_path / name, 0.4 * np.sin(2 * np.pi * time * (200 + 150 * time)), 48000, subtype=subtype
    )
    whole = audio.Load()(path)["audio"]
    for offset in (0.3, 1, 2.5, 4.1, 5.4):
        segment = audio.Load()({"path": path, "offset": offset, "duration": 0.5})["audio"]
        assert np.allclose(segment, whole[round(offset * 48000) :][:24000], atol=1e-3)


@linux_only
def test_a_header_that_claims_two_billion_frames_allocates_nothing_huge(tmp_path):
    wav, flac = (bytearray(written(tmp_path / name).read_bytes()) for name in ("true.wav", "true.flac"))
    wav[4:8] = wav[40:44] = struct.pack("<I", 2**32 - 1)
    flac[22:26] = struct.pack(">I", 2**31)
    (tmp_path / "false.wav").write_bytes(wav)
    (tmp_path / "false.flac").write_bytes(flac)
    script = """
    from headrace import audio
    clips = list(hr.Loader(hr.sources.audio_manifest(".").map(audio.Load()), memory="4MiB"))
    same = [np.array_equal(false["audio"], true["audio"]) for false, true in zip(clips, clips[2:])]
    answer(same=same, durations=[clip["duration"] for clip in clips], peak=peak())
    """
    result = run_script(tmp_path, script)
    assert (result["same"], result["durations"]) == ([True] * 2, [1] * 4)
    assert result["peak"] < 150 * MiB


@pytest.mark.parametrize(
    ("name", "spoil", "message"),
    [
        ("a.wav", lambda data: b"", "is empty"),
        ("a.wav", lambda data: b"some text" * 20, "is no audio"),
        ("a.wav", lambda data: data[: len(data) // 2], "is cut off"),
        ("a.flac", lambda data: data[: len(data) // 2], "is cut off"),
        ("a.mp3", lambda data: data[: len(data) // 2], "is cut off"),
        ("a.wav", lambda data: data[:40] + bytes(4), "has no samples"),
    ],
)
def test_a_bad_file_is_named(tmp_path, name, spoil, message):
    path = written(tmp_path / name)
    path.write_bytes(spoil(path.read_bytes()))
    with pytest.raises(audio.AudioError, match=f"{name} {message}"):
        audio.Load()(path)


def test_missing_and_non_finite_audio(tmp_path):
    with pytest.raises(FileNotFoundError):
        audio.Load()(tmp_path / "a.wav")
    with pytest.raises(audio.AudioError, match="NaN"):
        audio.Load()(written(tmp_path / "a.wav", [0.0, np.nan], subtype="FLOAT"))


@pytest.mark.parametrize(
    ("gains", "kept"),
    [((1, -1), 1), ((0.8, -1), 0.9), ((1, -1, -1, 1), 1), ((1, 0, -1), 2 / 3)],
)
@pytest.mark.parametrize("name", ["a.wav", "a.ogg"])
def test_channels_in_antiphase_keep_their_speech(tmp_path, gains, kept, name):
    hiss = np.random.default_rng(0).normal(0.01, 0.002, (80000, len(gains)))
    path = written(tmp_path / name, tone(5)[:, None] * gains + hiss)
    assert np.abs(audio.Load()(path)["audio"] - kept * tone(5))[800:-800].max() < 0.05
    assert audio.Load().outdates_cache_1(path) and not audio.Load(mono=False).outdates_cache_1(path)


def test_other_channels_are_averaged_exactly(tmp_path):
    one, two = np.random.default_rng(0).normal(0, 0.05, (2, 70000))
    for other in (two, 0 * two, one, two - 0.2 * one, one - 0.6):
        path = written(tmp_path / "a.wav", np.stack([one + 0.3, other], 1))
        left, right = soundfile.read(path, dtype="float32")[0].T
        assert np.array_equal(audio.Load()(path)["audio"], (left + right) / 2)
        assert not audio.Load().outdates_cache_1(path)
    assert audio.Load().outdates_cache_1({"path": path, "channel": 0})
    assert [audio.Load().outdates_cache_1({"path": path, "duration": d}) for d in (4, 4.3)] == [True, False]


def test_floats_far_past_1_are_an_error_and_overshoot_is_not(tmp_path):
    wave = tone(1) / np.abs(tone(1)).max()
    path = written(tmp_path / "a.wav", 3000 * wave, subtype="DOUBLE")
    with pytest.raises(audio.AudioError, match=r"a.wav reaches 3,000.*full_scale=32768"):
        audio.Load()(path)
    assert audio.Load().outdates_cache_1(path)
    assert np.allclose(audio.Load(full_scale=6000)(path)["audio"], wave / 2, atol=1e-6)
    with pytest.raises(audio.AudioError, match="Encode it again"):
        audio.Load()(written(tmp_path / "a.ogg", 300 * wave))
    for path in (
        written(tmp_path / "b.mp3", np.sign(wave)),
        written(tmp_path / "b.wav", 1.8 * wave, subtype="FLOAT"),
    ):
        assert 1 < audio.Load()(path)["audio"].max() < 2 and not audio.Load().outdates_cache_1(path)


@pytest.mark.parametrize("features", [audio.Spectrogram, audio.Fbank])
def test_mixed_rates_never_give_features_in_silence(tmp_path, features):
    clips = hr.Pipeline([written(tmp_path / f"{rate}.wav", rate=rate) for rate in (16000, 22050)])
    with pytest.raises(ValueError, match=r"22050.wav is at 22050 Hz, and .* at 16000 Hz.*Load\(rate=\)"):
        list(hr.Loader(clips.map(audio.Load()).map(features()), on_error="drop", executor="inline"))
    with pytest.raises(ValueError, match="clips of different sample rates"):
        list(hr.Loader(clips.map(audio.Load()).batch(2, collate=hr.Pad())))
    first, second = clips.map(audio.Load(16000)).map(features())
    assert first["features"].shape == second["features"].shape


def test_public_files_of_odd_kinds(real_data):
    files = [*real_data.glob("odd/wav_scipy/*.wav"), *real_data.glob("odd/audio_lhotse/*")]
    for path in files:
        if path.stem.endswith(("36bit", "45bit", "53bit", "5S-64bit")):
            with pytest.raises(audio.AudioError, match="unimplemented format"):
                audio.Load()(path)
        else:
            expected = soundfile.read(path, always_2d=True)[0].mean(axis=1)
            assert np.allclose(audio.Load()(path)["audio"], expected, atol=1e-6)
    assert len(files) == 24
