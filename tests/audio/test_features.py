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
