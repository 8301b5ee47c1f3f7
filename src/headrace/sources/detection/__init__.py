"""Annotation formats for boxes."""
