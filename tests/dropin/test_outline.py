"""Which changes to a dataset its persistent workers are restarted for."""

import logging
import multiprocessing
import random
from dataclasses import dataclass

import numpy as np
import pytest
import torch

from headrace.dropin.outline import outline


@dataclass(slots=True)
class Crop:
    side: int = 8


def dataset():
    class Data:
        epoch = -1

        def __init__(self):
            self.paths, self.order = [f"{i}.jpg" for i in range(500)], np.arange(500)
            self.weights, self.shared = torch.ones(3), torch.zeros(1).share_memory_()
            self.steps, self.rng = {"train": [Crop(), lambda image: image]}, np.random.default_rng(0)
            self.log, self.value, self.me = logging.getLogger("data"), multiprocessing.Value("i"), self

    return torch.utils.data.Subset(Data(), range(9))


@pytest.mark.parametrize(
    "change",
    [
        "data.epoch = 0",
        "type(data).epoch = -2",
        "data.paths[400], data.paths[401] = data.paths[401], data.paths[400]",
        "data.order[400] = 0",
        "data.weights *= 2",
        "data.steps['train'][0].side = 9",
        "data.steps['train'][1] = lambda image: -image",
        "data.rng = np.random.default_rng(1)",
        "subset.indices = range(1, 10)",
    ],
)
def test_a_change_shows(change):
    before = outline(subset := dataset())
    exec(change, {"subset": subset, "data": subset.dataset, "np": np})
    assert outline(subset) != before


def test_what_workers_see_anyway_and_the_rest_of_the_program_do_not():
    before, data = outline(subset := dataset()), subset.dataset
    data.shared += 1
    data.value.value, data.order = 1, np.arange(500)
    data.log.debug("read"), random.random()
    assert outline(subset) == before
