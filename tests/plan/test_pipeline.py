from collections import Counter

import numpy as np
import pytest
from support import notes, plain

import headrace as hr


def epochs(pipeline, count=1, **options):
    with hr.Loader(pipeline, executor="inline", **options) as loader:
        return [list(loader) for _ in range(count)]


@pytest.mark.parametrize("length", sorted({2**k + d for k in (0, 1, 2, 5, 12, 13, 16) for d in (-1, 0, 1)}))
def test_shuffle_is_a_permutation(length):
    (batches,) = epochs(hr.Pipeline(range(length)).shuffle().batch(4096))
    assert sorted(value for batch in batches for value in batch) == list(range(length))


@pytest.mark.parametrize("length", [1000, 5000, 70_000])
def test_shuffle_mixes_well(length):
    first, second = (np.concatenate(e) for e in epochs(hr.Pipeline(range(length)).shuffle().batch(4096), 2))
    noise = 4.5 / length**0.5
    for a, b in ((first, np.arange(length)), (first[1:], first[:-1]), (first, second)):
        assert abs(np.corrcoef(a, b)[0, 1]) < noise


def test_every_order_of_a_small_set_is_equally_likely():
    counts = Counter(map(tuple, epochs(hr.Pipeline(range(3)).shuffle(), 1200)))
    assert len(counts) == 6
    assert all(150 < count < 250 for count in counts.values())


def test_a_shuffles_own_seed_overrides_the_loaders():
    data = hr.Pipeline(range(50))
    assert epochs(data.shuffle(), seed=1) != epochs(data.shuffle(), seed=2)
    assert epochs(data.shuffle(seed=7), 2, seed=1) == epochs(data.shuffle(seed=7), 2, seed=2)
    assert epochs(data.shuffle(seed=7)) != epochs(data.shuffle(seed=8))


def test_a_huge_range_is_shuffled_without_being_built():
    assert len(set(hr.Pipeline(range(10**12)).shuffle().batch(100)[5_000_000].tolist())) == 100


def test_indexing_shows_what_a_loader_with_seed_0_delivers_first():
    pipeline = (
        hr.Pipeline(range(23)).shuffle().map(lambda x: x + hr.rng().random()).batch(5).map(lambda b: -b)
    )
    assert plain(list(pipeline)) == plain(epochs(pipeline)[0])
    assert plain(pipeline[-1]) == plain(pipeline[4])
    with pytest.raises(IndexError, match="index 5 is outside a pipeline of length 5"):
        pipeline[5]


def test_methods_leave_the_pipeline_unchanged():
    pipeline = hr.Pipeline([1, 2, 3])
    pipeline.map(str), pipeline.shuffle(), pipeline.batch(2), pipeline.filter(bool)
    assert list(pipeline) == [1, 2, 3]


def test_subsets():
    data = hr.Pipeline(range(10, 20))
    assert list(data[[3, -1, 3]]) == [13, 19, 13]
    assert list(data[7:1:-3]) == [17, 14]
    assert list(data[np.arange(10) % 4 == 0]) == [10, 14, 18]
    assert list(data[[]]) == []
    with pytest.raises(IndexError, match="index 10"):
        data[[10]]
    with pytest.raises(TypeError, match="list of indices"):
        data[[0.5]]


def test_slices_of_a_shuffle_never_leak_into_each_other():
    mixed = hr.Pipeline(range(100)).shuffle()
    train, test = epochs(mixed[:80].shuffle(), 3, seed=4), epochs(mixed[80:], 3)
    assert len({frozenset(epoch) for epoch in train}) == 1
    assert set(train[0]) | set(test[2]) == set(range(100))


def test_select_reads_records_once_and_keeps_a_shuffle():
    first, second = epochs(hr.Pipeline(range(60)).shuffle().select(lambda x: x % 3 == 0), 2)
    assert sorted(first) == sorted(second) == list(range(0, 60, 3))
    assert first != second


def test_select_names_the_record_that_it_fails_on():
    with pytest.raises(ZeroDivisionError) as caught:
        hr.Pipeline([1, 0]).select(lambda x: 1 / x)
    assert "index 1" in notes(caught.value)


def test_split_is_disjoint_and_the_same_in_every_epoch():
    train, test = hr.Pipeline(range(101)).shuffle().map(lambda x: x + 1).split(0.9, 0.1, seed=3)
    assert (len(train), len(test)) == (91, 10)
    (one, two), (held,) = epochs(train, 2), epochs(test, seed=9)
    assert one != two
    assert sorted(one + held) == sorted(two + held) == list(range(1, 102))
    assert set(held) != {x + 1 for x in hr.Pipeline(range(101)).split(0.9, 0.1, seed=4)[1]}


def test_sample_follows_the_weights_and_draws_anew():
    first, second = epochs(hr.Pipeline(list("abcd")).sample([0, 1, 3, 0], 4000), 2)
    assert set(first) == {"b", "c"}
    assert 2880 < first.count("c") < 3120
    assert first != second


def test_repeats_of_a_record_get_their_own_randomness():
    (values,) = epochs(hr.Pipeline([0]).sample([1], 20).map(lambda _: hr.rng().random()))
    assert len(set(values)) == 20


def test_concat_keeps_each_parts_maps():
    joined = hr.concat(hr.Pipeline([1, 2]).map(lambda x: -x), hr.Pipeline([]), hr.Pipeline([3]))
    assert list(joined.map(lambda x: 10 * x)) == [-10, -20, 30]
    assert sorted(epochs(joined.shuffle())[0]) == [-2, -1, 3]


def test_whole_batches_can_be_joined_and_shuffled():
    joined = hr.concat(hr.Pipeline(range(6)).batch(3), hr.Pipeline(range(10, 15)).batch(2).map(lambda b: -b))
    (batches,) = epochs(joined.shuffle())
    assert sorted(batch.tolist() for batch in batches) == [
        [-14],
        [-12, -13],
        [-10, -11],
        [0, 1, 2],
        [3, 4, 5],
    ]


def test_each_stage_and_epoch_has_its_own_randomness():
    draw = hr.Pipeline([(), ()]).map(lambda t: (*t, hr.rng().random(), hr.rng().random()))
    values = np.ravel(epochs(draw.map(lambda t: (*t, hr.rng().random())), 2))
    assert len(set(values)) == 12


def test_rng_works_outside_a_pipeline():
    assert hr.rng().random() != hr.rng().random()


NUMBERS = hr.Pipeline(range(4))


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: hr.Pipeline(x for x in "a"), "use hr.Stream"),
        (lambda: hr.Pipeline("train.list"), "image_list"),
        (lambda: hr.Stream(iter([])), r"hr.Stream\(generate\)"),
        (lambda: NUMBERS.map(3), "takes a function"),
        (lambda: NUMBERS.batch(0), "at least 1"),
        (lambda: NUMBERS.batch(2.0), "whole number"),
        (lambda: NUMBERS.batch(2).batch(2), "already batched"),
        (lambda: NUMBERS.map(str).select(bool), r"before .map\(\)"),
        (lambda: NUMBERS.split(0.5, 0.4), "add up to 1"),
        (lambda: NUMBERS.sample([1] * 4).split(0.5, 0.5), "change every epoch"),
        (lambda: NUMBERS.sample([1, 2]), "needs 4 weights"),
        (lambda: NUMBERS.sample([0] * 4), "not all zero"),
        (lambda: NUMBERS.shuffle().sample([1] * 4), "away from their weights"),
        (lambda: hr.concat(NUMBERS, NUMBERS.batch(2)), "batched pipeline with one that is not"),
        (lambda: hr.Loader([1, 2]), "wrap it in hr.Pipeline"),
        (lambda: hr.Loader(NUMBERS, memory="lots"), "like '512MiB'"),
        (lambda: hr.Loader(NUMBERS, memory=0), "positive"),
        (lambda: hr.Loader(NUMBERS, on_error="skip"), "'raise', 'drop', 'replace'"),
        (lambda: hr.Loader(NUMBERS, executor="gpu"), "executor must be one of"),
        (lambda: hr.Loader(NUMBERS, timeout=0), "positive number of seconds"),
        (lambda: hr.Loader(NUMBERS, workers=-1), "at least 0"),
        (lambda: hr.Loader(NUMBERS, to="tf"), "to must be one of"),
        (lambda: hr.Loader(NUMBERS, device="cuda"), "needs a framework"),
        (lambda: len(hr.Loader(NUMBERS.filter(bool))), "not known"),
    ],
)
def test_mistakes_are_explained(mistake, message):
    with pytest.raises((TypeError, ValueError), match=message):
        mistake()
