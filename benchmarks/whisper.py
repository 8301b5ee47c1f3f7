"""Whisper's features: `audio.LogMel.whisper()`, or transformers' extractor with torch."""

from __future__ import annotations

import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks import harness, speech
from benchmarks.speech import BATCH, RATE
from benchmarks.standard_job import WORKERS, time_epoch
from benchmarks.user_code import dataset_of

_FILES, _CLIPS = 2000, 200


def measure(scratch: Path, rounds: int) -> None:
    manifest = speech.write_manifest(_FILES, scratch / "whisper")
    jobs = {
        "Whisper's features, from files of 3 to 11 s to batches": ["epoch", manifest],
        "Whisper's features alone, on one thread: 7 s and 80 bins": ["alone", 7, 80],
        "Whisper's features alone, on one thread: 30 s and 128 bins": ["alone", 30, 128],
    }
    for title, job in jobs.items():
        contestants = {name: ["benchmarks.whisper", name, *job] for name in ("headrace", "transformers")}
        harness.print_rates(title, harness.race(contestants, rounds), "headrace")


def epoch(name: str, manifest: str) -> float:
    loader = (_our_loader if name == "headrace" else _their_loader)(Path(manifest))
    return time_epoch(lambda: loader)


def alone(name: str, seconds: str, bins: str) -> float:
    extract = (_ours if name == "headrace" else _theirs)(int(bins))
    wave = np.random.default_rng(0).normal(0, 0.1, int(seconds) * RATE).astype(np.float32)
    extract(wave)
    began = time.perf_counter()
    for _ in range(_CLIPS):
        extract(wave)
    return _CLIPS / (time.perf_counter() - began)


def _ours(bins: int) -> Callable[[Any], Any]:
    from headrace import audio

    whisper = audio.LogMel.whisper(bins)
    return lambda wave: whisper({"audio": wave, "rate": RATE})["features"]


def _theirs(bins: int) -> Callable[[Any], Any]:
    import torch
    from transformers import WhisperFeatureExtractor

    torch.set_num_threads(1)  # as in a DataLoader's worker
    extractor = WhisperFeatureExtractor(bins)
    return lambda wave: extractor(wave, sampling_rate=RATE)["input_features"][0]


def _our_loader(manifest: Path) -> Any:
    import headrace as hr
    from headrace import audio

    clips = hr.sources.audio_manifest(manifest).shuffle().map(audio.Load(RATE)).map(audio.LogMel.whisper())
    return hr.Loader(clips.map(lambda clip: clip["features"]).batch(BATCH), memory="256MiB", workers=WORKERS)


def _their_loader(manifest: Path) -> Any:
    import soundfile
    import torch

    extract = _theirs(80)
    paths = [manifest.with_name(line.split(",")[0]) for line in manifest.read_text().splitlines()]
    dataset = dataset_of(
        torch.utils.data.Dataset, paths, lambda path: extract(soundfile.read(path, dtype="float32")[0])
    )
    return torch.utils.data.DataLoader(dataset, BATCH, True, num_workers=WORKERS)


if __name__ == "__main__":
    name, job, *arguments = sys.argv[1:]
    harness.report(rate={"epoch": epoch, "alone": alone}[job](name, *arguments))
