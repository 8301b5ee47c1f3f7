"""Recognising and explaining out-of-memory errors."""
