"""Train a CTC recogniser with Paddle: python examples/speech_paddle.py [MANIFEST_OR_DIGITS_FOLDER]"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import paddle
import soundfile
from paddle import nn

import headrace as hr
from headrace import audio

DIGITS = ("zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine")
RATE, BINS, WIDTH = 8000, 40, 128


def whistle_digits(folder):
    """Each digit's name, with a pitch for each letter."""
    rng = np.random.default_rng(0)
    for digit, name in enumerate(DIGITS):
        for take in range(20):
            pitches = np.repeat(
                [130 * (ord(letter) - 96) for letter in name], rng.integers(600, 900, len(name))
            )
            tone = 0.3 * np.sin(2 * np.pi * np.cumsum(pitches) / RATE) + rng.normal(0, 0.01, len(pitches))
            soundfile.write(folder / f"{digit}_whistle_{take}.wav", tone, RATE)
    return folder


def name_the_digit(record):
    return {**record, "text": DIGITS[int(Path(record["path"]).name[0])]}


def centre(record):
    features = record["features"]
    return {**record, "features": (features - features.mean()) / 4}


class Recogniser(nn.Layer):
    def __init__(self, tokens):
        super().__init__()
        self.first = nn.Conv1D(BINS, WIDTH, 5, stride=2, padding=2)
        self.layers = nn.LayerList(
            [nn.Conv1D(WIDTH, WIDTH, 5, padding=2 * d, dilation=d) for d in (1, 2, 3, 1)]
        )
        self.norms = nn.LayerList([nn.LayerNorm(WIDTH) for _ in self.layers])
        self.last = nn.Linear(WIDTH, tokens)

    def forward(self, features, lengths):
        """Scores of (batch, steps, tokens), and each clip's steps."""
        hidden, steps = self.first(features), (lengths + 1) // 2
        real = (paddle.arange(hidden.shape[-1]) < steps[:, None, None]).astype("float32")
        for layer, norm in zip(self.layers, self.norms, strict=True):
            hidden = hidden + nn.functional.relu(layer(norm(hidden.mT).mT * real))
        return self.last(hidden.mT), steps


def train(model, pipeline, epochs):
    rate = paddle.optimizer.lr.OneCycleLR(3e-3, epochs * len(pipeline))
    optimizer = paddle.optimizer.AdamW(
        rate, parameters=model.parameters(), grad_clip=nn.ClipGradByGlobalNorm(2)
    )
    with hr.Loader(pipeline, memory="128MiB", to="paddle", device=paddle.get_device()) as loader:
        for epoch in range(epochs):
            for batch in loader:
                scores, steps = model(batch["features"], batch["features_lengths"])
                targets = batch["tokens"].astype("int32")
                loss = nn.functional.ctc_loss(
                    scores.transpose([1, 0, 2]), targets, steps, batch["tokens_lengths"]
                )
                loss.backward()
                optimizer.step()
                optimizer.clear_grad()
                rate.step()
            print(f"epoch {epoch}: loss {float(loss):.3f}")
        print(f"\n{loader.stats()}\n")


@paddle.no_grad()
def exact_matches(model, pipeline, vocabulary):
    with hr.Loader(pipeline, to="paddle", device=paddle.get_device()) as loader:
        for batch in loader:
            scores, steps = model(batch["features"], batch["features_lengths"])
            for path, count, text in zip(
                scores.argmax(-1).numpy(), steps.numpy(), batch["text"], strict=True
            ):
                yield vocabulary.decode(path[:count], blank=0) == text


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("data", nargs="?", type=Path, help="by default, whistled digits")
parser.add_argument("--epochs", type=int, default=40)
options = parser.parse_args()
with tempfile.TemporaryDirectory() as scratch:
    records = hr.sources.audio_manifest(options.data or whistle_digits(Path(scratch)))
    if "text" not in records[0]:
        records = records.map(name_the_digit)
    characters = audio.Vocabulary.build(records)
    loaded = records.map(audio.Load(RATE)).map(audio.Fbank(BINS)).map(centre).map(characters)
    training, held_out = loaded.split(0.8, 0.2)
    seconds = max(8, *(record["duration"] for record in records))
    paddle.seed(0)
    recogniser = Recogniser(len(characters))
    masks = audio.SpecAugment(freq_width=6, time_share=0.1)
    train(recogniser, training.map(masks).bucket("duration", max_padded=seconds), options.epochs)
    hits = list(exact_matches(recogniser, held_out.bucket("duration", max_padded=seconds), characters))
    print(f"accuracy: {np.mean(hits):.1%} of {len(hits)} held-out clips are spelled exactly")
