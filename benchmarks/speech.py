"""Normalised log spectrograms of utterances, padded into batches: headrace, or librosa under a DataLoader."""

from __future__ import annotations

import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.harness import report
from benchmarks.standard_job import WORKERS, time_epoch
from benchmarks.user_code import dataset_of

RATE, BATCH = 16000, 32


def write_manifest(count: int, folder: Path) -> Path:
    """16-bit WAV files of 3 to 11 seconds, listed ten times. Their content does not change the cost."""
    import soundfile

    folder.mkdir()
    rng = np.random.default_rng(0)
    for number in range(count // 10):
        soundfile.write(folder / f"{number}.wav", rng.normal(0, 0.1, rng.integers(3 * RATE, 11 * RATE)), RATE)
    (folder / "manifest").write_text("".join(f"{number}.wav,text\n" for number in range(count // 10)) * 10)
    return folder / "manifest"


def headrace(manifest: str) -> Iterable[Any]:
    import headrace as hr
    from headrace import audio

    clips = (
        hr.sources.audio_manifest(manifest).shuffle().map(audio.Load(RATE)).map(audio.Spectrogram(320, 160))
    )
    # Plain batches, as the peer has: buckets would spare padding.
    batches = clips.map(lambda clip: clip["features"]).batch(BATCH, collate=hr.Pad())
    return hr.Loader(batches, memory="256MiB", workers=WORKERS)


def librosa(manifest: str) -> Iterable[Any]:
    import librosa
    import torch

    def load(path: Path) -> Any:
        wave = librosa.load(path, sr=RATE)[0]
        wave = (wave - wave.mean()) / wave.std()
        features = np.log1p(np.abs(librosa.stft(wave, n_fft=320, hop_length=160, window="hamming")))
        return (features - features.mean()) / features.std()

    def pad(clips: list[Any]) -> Any:
        lengths = [clip.shape[1] for clip in clips]
        batch = np.zeros((len(clips), 161, max(lengths)), np.float32)
        for row, clip in zip(batch, clips, strict=True):
            row[:, : clip.shape[1]] = clip
        return torch.from_numpy(batch), torch.tensor(lengths)

    paths = [Path(manifest).with_name(line.split(",")[0]) for line in Path(manifest).read_text().splitlines()]
    load(paths[0])  # its first call compiles and imports for seconds
    dataset = dataset_of(torch.utils.data.Dataset, paths, load)
    return torch.utils.data.DataLoader(dataset, BATCH, True, num_workers=WORKERS, collate_fn=pad)


if __name__ == "__main__":
    loader = {"headrace": headrace, "librosa": librosa}[sys.argv[1]](sys.argv[2])
    report(rate=time_epoch(lambda: (features for features, _ in loader)))
