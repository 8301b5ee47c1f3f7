"""`Step` where the operating system really refuses memory. Each framework's scenarios share one process."""

import json
from pathlib import Path

import pytest
from support import linux_only, run_command

pytestmark = linux_only


@pytest.fixture(scope="module", params=["paddle", "torch"])
def outcome(request):
    # By default malloc keeps more and more of what is freed, which would blur the cap.
    settings = {"MALLOC_MMAP_THRESHOLD_": "65536", "OMP_NUM_THREADS": "1", "CUDA_VISIBLE_DEVICES": ""}
    result = run_command(Path(__file__).with_name("capped.py"), request.param, env=settings)
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout.splitlines()[-1])


def test_a_step_that_fails_plainly_completes_with_the_uncapped_weights(outcome):
    found = outcome["without_batch_norm"]
    assert "ran out of host memory" in found["failure"]
    assert all(size < 8 for size in found["sizes"])
    assert found["difference"] < 1e-5
    assert found["losses"] == pytest.approx(found["wanted"], rel=1e-3)
    assert found["later_retries"] == 0


def test_the_explanation_gives_the_request_and_the_cap(outcome):
    failure = outcome["without_batch_norm"]["failure"]
    assert "asked for        32 MiB" in failure
    assert "RLIMIT_DATA=" in failure


def test_yolov3_equals_accumulation_by_hand(outcome):
    found = outcome["yolov3"]
    assert "ran out of host memory" in found["failure"]
    assert found["size"] < 4
    assert found["difference"] < 1e-5 < found["moved"]


def test_only_the_step_with_a_crowded_image_is_retried(outcome):
    assert outcome["crowded_image"] == {"retried": [500], "split": [500]}


def test_a_sample_that_does_not_fit_is_named(outcome):
    assert "A single sample does not fit: sample 0 of the 2" in outcome["single_sample"]["failure"]
    assert outcome["single_sample"]["difference"] == 0


def test_a_first_update_that_runs_out_changes_nothing(outcome):
    found = outcome["first_update"]
    assert "The update ran out of memory" in found["failure"]
    assert "as they were before this step" in found["failure"]
    assert found["difference"] == found["afterwards"] == 0
