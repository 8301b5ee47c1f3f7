"""Pipelines and streams over the files that users already have."""

from headrace.sources.class_folders import image_folder
from headrace.sources.detection.box_list import box_list
from headrace.sources.detection.coco import coco
from headrace.sources.detection.voc import voc
from headrace.sources.detection.wider import wider
from headrace.sources.detection.yolo import yolo
from headrace.sources.images import image_list
from headrace.sources.masks import mask_list
from headrace.sources.shards.tar import tar
from headrace.sources.speech.kaldi import kaldi
from headrace.sources.speech.manifest import audio_manifest
from headrace.sources.tables.parquet import parquet

__all__ = [
    "audio_manifest",
    "box_list",
    "coco",
    "image_folder",
    "image_list",
    "kaldi",
    "mask_list",
    "parquet",
    "tar",
    "voc",
    "wider",
    "yolo",
]
