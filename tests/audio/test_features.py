import kaldi_native_fbank
import librosa
import numpy as np
import pytest
from support import tone

import headrace as hr
from headrace import audio


def speech_like(seconds, rate=16000):
    rng = np.random.default_rng(0)
    signal = tone(seconds, rate) * np.abs(tone(seconds, rate, 3)) + rng.normal(
        0.01, 0.02, int(seconds * rate)
    )
    return {"audio": signal.astype(np.float32), "rate": rate}


@pytest.fixture(params=["made up", "LibriSpeech"])
def clip(request):
    if request.param == "made up":
        return speech_like(9.01)
    return audio.Load()(min(request.getfixturevalue("real_data").glob("speech/librispeech/**/*.flac")))


def z_scored(values):
    return (values - values.mean()) / values.std()


def test_the_spectrogram_is_librosas(clip):
    transform = librosa.stft(z_scored(clip["audio"]), n_fft=320, hop_length=160, window="hamming")
    features = audio.Spectrogram(n_fft=320, hop=160)(clip)["features"]
    assert (features.dtype, features.shape) == ("float32", transform.shape)
    assert np.abs(features - z_scored(np.log1p(np.abs(transform)))).max() < 1e-4
    plain = audio.Spectrogram(401, 99, window="hann", log=False, normalize=False, pad="reflect")(clip)
    expected = np.abs(librosa.stft(clip["audio"], n_fft=401, hop_length=99, pad_mode="reflect"))
    assert np.abs(plain["features"] - expected).max() < 1e-4


def test_log_mel_is_librosas(clip):
    for record, bins, n_fft in (
        (clip, 80, 400),
        (speech_like(1, 22050), 64, 1023),
        (speech_like(1, 1600), 8, 64),
    ):
        transform = librosa.stft(record["audio"], n_fft=n_fft, hop_length=99, pad_mode="reflect")
        power = librosa.filters.mel(sr=record["rate"], n_fft=n_fft, n_mels=bins) @ np.abs(transform) ** 2
        features = audio.LogMel(bins, n_fft=n_fft, hop=99)(record)["features"]
        assert features.dtype == "float32" and np.abs(features - np.log10(power.clip(1e-10))).max() < 1e-3


@pytest.mark.parametrize("bins", [80, 128])
def test_whispers_features_are_those_of_transformers(clip, bins):
    from transformers import WhisperFeatureExtractor

    def compare(wave, ours, **options):
        expected = WhisperFeatureExtractor(bins)(wave, sampling_rate=16000, **options)["input_features"][0]
        features = ours({"audio": wave, "rate": 16000})["features"]
        assert (features.dtype, features.shape) == ("float32", expected.shape)
        assert np.abs(features - expected).max() < 1e-3

    wave, whisper = clip["audio"], audio.LogMel.whisper
    ends = (np.resize(wave, length) for length in (1, 479_599, 479_801))
    for each in (wave, wave / 1000, np.zeros(800, "f4"), tone(2).astype("f4"), *ends):
        compare(each, whisper(bins))
    compare(np.resize(wave, 500_000), whisper(bins, truncate=True))
    compare(wave[:20_001], whisper(bins, seconds=None), padding="longest")
    compare(wave[:20_001], whisper(bins, seconds=2), max_length=32_000)


def test_whisper_refuses_what_it_would_misread():
    with pytest.raises(ValueError, match=r"lasts 30\.50 s, past the 30 s .*\(truncate=True\)"):
        audio.LogMel.whisper()(speech_like(30.5))
    with pytest.raises(ValueError, match="shorter than one frame"):
        audio.LogMel.whisper(seconds=None)(speech_like(0.005))
    at_8000 = hr.Pipeline([speech_like(1, 8000)]).map(audio.LogMel.whisper())
    with pytest.raises(ValueError, match=r"not 8000 Hz\. Resample it with audio\.Load\(rate=16000\)"):
        list(hr.Loader(at_8000, on_error="drop"))
    with pytest.raises(ValueError, match="300 bins are too many"):
        audio.LogMel(300)(speech_like(1))


def test_a_cache_tells_log_mels_apart_and_batches_hold_them(tmp_path):
    clips = hr.Pipeline([speech_like(0.5)] * 2)
    for op in (
        audio.LogMel(),
        audio.LogMel.whisper(),
        audio.LogMel.whisper(128),
        audio.LogMel.whisper(seconds=1),
    ):
        for plan in (clips.map(op), clips.map(op).cache(tmp_path)):
            (batch,) = hr.Loader(plan.batch(2))
            assert np.array_equal(batch["features"], [op(clips[0])["features"]] * 2)


def kaldis(record, bins):
    options = kaldi_native_fbank.FbankOptions()
    options.frame_opts.dither, options.frame_opts.samp_freq, options.mel_opts.num_bins = (
        0,
        record["rate"],
        bins,
    )
    fbank = kaldi_native_fbank.OnlineFbank(options)
    fbank.accept_waveform(record["rate"], (record["audio"] * 32768).tolist())
    fbank.input_finished()
    return np.array([fbank.get_frame(i) for i in range(fbank.num_frames_ready)]).T


def test_fbank_is_kaldis(clip):
    for record, bins in ((clip, 80), (speech_like(1, 8000), 23), (speech_like(0.5, 44100), 40)):
        difference = np.abs(audio.Fbank(bins)(record)["features"] - kaldis(record, bins))
        assert difference.max() < 0.01 and difference.mean() < 1e-4


@pytest.mark.parametrize("samples", [np.zeros(800), np.full(800, 0.3), np.ones(1), tone(0.005)], ids=range(4))
def test_silence_and_very_short_clips_give_finite_features_or_a_clear_error(samples):
    record = {"audio": samples, "rate": 16000}
    for pad in ("constant", "reflect"):
        assert np.isfinite(audio.Spectrogram(pad=pad)(record)["features"]).all()
    if len(samples) < 400:
        with pytest.raises(ValueError, match="shorter than one frame of 25 ms"):
            audio.Fbank()(record)
    else:
        assert np.isfinite(audio.Fbank()(record)["features"]).all()


def test_wrong_input_is_explained():
    with pytest.raises(KeyError, match=r"put \.map\(audio\.Load\(\)\) before it"):
        audio.Fbank()({"path": "a.wav"})
    with pytest.raises(ValueError, match=r"one channel of floats, not float64 of shape \(0,\)"):
        audio.Spectrogram()({"audio": np.zeros(0)})
    with pytest.raises(ValueError, match="200 bins are too many at 8000 Hz"):
        audio.Fbank(200)(speech_like(1, 8000))


def test_masks_are_bounded_keyed_and_leave_the_input_alone():
    features = np.ones((40, 100), np.float32)
    pipeline = hr.Pipeline([{"features": features}] * 30).map(audio.SpecAugment(2, 5, 1, 70, 0.1, value=0))
    masked = [sample["features"] == 0 for sample in hr.Loader(pipeline)]
    bands, stretches = (max(mask.all(axis).sum() for mask in masked) for axis in (1, 0))
    assert 5 < bands <= 10 and 5 < stretches <= 10 and features.all()
    assert np.array_equal(masked[7], pipeline[7]["features"] == 0) and not np.array_equal(
        masked[7], masked[8]
    )


def test_dither_is_keyed():
    pipeline = hr.Pipeline([{"audio": np.zeros(800), "rate": 16000}] * 2).map(audio.Fbank(dither=1))
    assert np.array_equal(pipeline[0]["features"], pipeline[0]["features"])
    assert not np.array_equal(pipeline[0]["features"], pipeline[1]["features"])
