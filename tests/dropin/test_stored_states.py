"""States that a release wrote. They must go on resuming to these very batches."""

import importlib
import json
from pathlib import Path

import pytest


@pytest.mark.parametrize("framework", ["torch", "paddle"])
def test_version_1(framework):
    stored = json.loads((Path(__file__).parent / "states_version_1.json").read_text())[framework]
    loader = importlib.import_module(f"headrace.{framework}").DataLoader(
        range(10), batch_size=2, shuffle=True
    )
    loader.load_state_dict(stored["state"])
    assert [batch.tolist() for batch in loader] == stored["batches"]
