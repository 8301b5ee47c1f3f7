import numpy as np
import pytest
import soundfile
from support import notes, plain, tone

import headrace as hr
from headrace import audio

SPEECH = {"audio": tone(0.5).astype("f4"), "rate": 16000, "duration": 0.5}


def pitch(wave, rate=16000):
    return np.abs(np.fft.rfft(wave)).argmax() * rate / len(wave)


def added(op, count=20, speech=SPEECH):
    return [sample["audio"] - speech["audio"] for sample in hr.Pipeline([speech] * count).map(op)]


def decibels(noise):
    return 10 * np.log10(np.mean(SPEECH["audio"] ** 2) / np.mean(noise**2))


@pytest.fixture
def noises(tmp_path):
    soundfile.write(tmp_path / "long.flac", np.stack([tone(3, 44100, 1000)] * 2, 1), 44100)
    soundfile.write(tmp_path / "short.wav", tone(0.1, 8000, 3000), 8000)
    return hr.sources.audio_manifest(tmp_path)


def test_speed_changes_length_pitch_and_duration_together():
    samples = list(hr.Pipeline([SPEECH] * 30).map(audio.Speed((0.9, 1.0, 1.1))))
    assert {len(sample["audio"]) for sample in samples} == {8889, 8000, 7273}
    for sample in samples:
        wave = sample["audio"]
        assert (sample["rate"], wave.dtype) == (16000, "float32")
        assert sample["duration"] == pytest.approx(len(wave) / 16000, abs=1e-4)
        assert pitch(wave) == pytest.approx(440 * 8000 / len(wave), abs=2)
    stereo = audio.Speed(2)({"audio": np.stack([tone(1), tone(1, hertz=100)]), "rate": 16000})["audio"]
    assert stereo.shape == (2, 8000) and list(map(pitch, stereo)) == [880, 200]


def test_noise_has_the_ratio_and_the_speechs_rate(noises):
    found = added(audio.Noise(noises, snr=(10, 20)), 30)
    ratios = list(map(decibels, found))
    assert 10 <= min(ratios) < 12 and 18 < max(ratios) <= 20
    assert set(map(pitch, found)) == {1000, 3000}
    assert all(np.abs(noise[-40:]).max() > np.abs(noise).max() / 2 for noise in found)  # it lasts to the end
    assert list(map(decibels, added(audio.Noise(noises, snr=-5), 4))) == pytest.approx([-5] * 4, abs=0.01)
    assert 5 < sum(noise.any() for noise in added(audio.Noise(noises, p=0.5), 30)) < 25


@pytest.mark.parametrize("is_loaded", [False, True])
def test_noise_comes_from_all_over_a_segment_and_from_nowhere_else(tmp_path, is_loaded):
    ramp = np.concatenate([np.full(16000, -0.5), np.linspace(0.1, 0.9, 64000), np.full(16000, -0.5)])
    soundfile.write(tmp_path / "a.wav", ramp, 16000, "FLOAT")
    clips = hr.Pipeline([{"path": str(tmp_path / "a.wav"), "offset": 1, "duration": 4}])
    found = added(audio.Noise(clips.map(audio.Load()) if is_loaded else clips, 0), 40)
    starts = [0.1 / (noise[-1] / noise[0] - 1) for noise in found]
    assert all((noise > 0).all() for noise in found)
    assert 0.099 < min(starts) < 0.2 and 0.7 < max(starts) < 0.801


def test_silence_and_channels(noises):
    silence = {"audio": np.zeros(100, "f4"), "rate": 16000}
    assert not np.any(added(audio.Noise([silence]), 2)) and not np.any(added(audio.Noise(noises), 2, silence))
    (noise,) = added(audio.Noise(noises, 10), 1, SPEECH | {"audio": np.stack([SPEECH["audio"]] * 2)})
    assert noise.shape == (2, 8000) and decibels(noise) == pytest.approx(10, abs=0.01)


def test_every_executor_and_a_resumed_run_agree(noises):
    plan = noises.repeat(4).map(audio.Load(16000)).map(audio.Speed()).map(audio.Noise(noises))
    plan = plan.map(audio.LogMel.whisper(seconds=4)).batch(2, collate=hr.Pad())
    loader = hr.Loader(plan, executor="inline")
    batches = iter(loader)
    first, state = plain(next(batches)), loader.state_dict()
    rest = list(map(plain, batches))
    assert plain(next(iter(loader))) != first
    for executor in ("threads", "processes"):
        with hr.Loader(plan, executor=executor, workers=2) as other:
            other.load_state_dict(state)
            assert list(map(plain, other)) == rest


def test_a_cache_refuses_them_unless_nothing_is_drawn(noises, tmp_path):
    clips = hr.Pipeline([SPEECH])
    for op in (audio.Speed(), audio.Noise(noises, snr=10)):
        with pytest.raises(ValueError, match="is random"):
            clips.map(op).cache(tmp_path / "cache")
    assert len(clips.map(audio.Speed(2)).cache(tmp_path / "cache")[0]["audio"]) == 4000


def test_a_bad_noise_is_named_and_costs_no_speech(tmp_path):
    (tmp_path / "bad.wav").write_bytes(b"no audio")
    for clip, text in (
        (tmp_path / "bad.wav", r"bad\.wav is no audio"),
        (SPEECH | {"rate": 8000}, "at 8000 Hz"),
    ):
        with pytest.raises(audio.AudioError, match=text) as caught:
            list(hr.Loader(hr.Pipeline([SPEECH]).map(audio.Noise([clip])), on_error="drop"))
        assert "in the clips of Noise, at index 0" in notes(caught.value)


@pytest.mark.parametrize(
    ("make", "text"),
    [
        (lambda: audio.Speed((90, 100, 110)), r"such as \(0.9, 1.0, 1.1\)"),
        (lambda: audio.Speed(()), "factors"),
        (lambda: audio.Noise("musan/noise"), r"audio_manifest\(folder\)"),
        (lambda: audio.Noise([]), "one or more clips"),
        (lambda: audio.Noise(["a.wav"], snr=(20, 10)), "the lowest and the highest"),
        (lambda: audio.Noise(["a.wav"], p=50), "from 0 to 1"),
        (lambda: audio.Speed()({"path": "a.wav"}), r"put \.map\(audio\.Load\(\)\) before it"),
    ],
)
def test_mistakes_are_explained(make, text):
    with pytest.raises((ValueError, TypeError, KeyError), match=text):
        make()
