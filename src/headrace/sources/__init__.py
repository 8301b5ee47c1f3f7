"""Pipelines over the files that users already have."""

from headrace.sources.images import image_folder, image_list

__all__ = ["image_folder", "image_list"]
