"""Measurements of headrace beside its peers. Run them with `python -m benchmarks`."""
