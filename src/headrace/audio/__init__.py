"""Speech: `Load`, features, augmentation and vocabularies."""

from headrace.audio.augment import SpecAugment
from headrace.audio.fbank import Fbank
from headrace.audio.files import AudioError
from headrace.audio.load import Load
from headrace.audio.log_mel import LogMel
from headrace.audio.noise import Noise
from headrace.audio.spectrogram import Spectrogram
from headrace.audio.speed import Speed
from headrace.audio.vocabulary import Vocabulary

__all__ = [
    "AudioError",
    "Fbank",
    "Load",
    "LogMel",
    "Noise",
    "SpecAugment",
    "Spectrogram",
    "Speed",
    "Vocabulary",
]
