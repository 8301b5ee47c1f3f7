"""Manifests of speech."""
