import itertools
import json

import pytest

import headrace as hr

SHUFFLED = hr.Pipeline(range(20)).shuffle()


def lists(batches):
    return [batch.tolist() for batch in batches]


def epoch_of(plan, number):
    loader = hr.Loader(plan)
    loader.set_epoch(number)
    return lists(loader)


def resumed(plan, state, **options):
    loader = hr.Loader(plan, **options)
    loader.load_state_dict(json.loads(json.dumps(state)))
    return loader


def test_each_pass_is_the_next_epoch_even_after_a_break():
    plan = SHUFFLED.batch(5)
    loader = hr.Loader(plan)
    assert [next(iter(loader)).tolist() for _ in range(3)] == [epoch_of(plan, n)[0] for n in range(3)]
    assert loader.epoch == 3


def test_resume_read_on_save_and_resume_again():
    plan, seen = SHUFFLED.batch(3), []
    loader = hr.Loader(plan)
    for count in (2, 3, 2):
        seen += lists(itertools.islice(loader, count))
        loader = resumed(plan, loader.state_dict(), workers=count)
    assert seen == epoch_of(plan, 0)


def test_states_just_before_and_after_an_epochs_end_lose_and_repeat_nothing():
    plan = SHUFFLED.batch(5)
    loader = hr.Loader(plan)
    for _ in loader:
        before = loader.state_dict()
    early, late = resumed(plan, before), resumed(plan, loader.state_dict())
    assert (early.epoch, late.epoch) == (1, 1)
    assert lists(early) == lists(late) == epoch_of(plan, 1)
    own = resumed(plan, before)
    own.set_epoch(0)
    assert (lists(own), lists(own)) == ([], epoch_of(plan, 1))


def test_set_epoch_keeps_a_loaded_place_in_that_epoch_only():
    plan = SHUFFLED.batch(5)
    state = hr.Loader(plan).state_dict() | {"epoch": 2, "position": 10}
    for epoch, expected in ((2, epoch_of(plan, 2)[2:]), (3, epoch_of(plan, 3))):
        loader = resumed(plan, state)
        loader.set_epoch(epoch)
        assert lists(loader) == expected


def test_another_batch_size_gets_each_remaining_sample_once():
    loader = hr.Loader(SHUFFLED.batch(6))
    first = next(iter(loader)).tolist()
    rest = lists(resumed(SHUFFLED.batch(4), loader.state_dict()))
    assert sorted(itertools.chain(first, *rest)) == list(range(20))


def test_peek_moves_nothing():
    loader = hr.Loader(SHUFFLED.batch(5))
    state, peeked = loader.state_dict(), loader.peek()
    assert (loader.state_dict(), loader.stats().samples) == (state, 0)
    assert lists(loader)[0] == peeked.tolist()


def test_two_iterators_can_run_side_by_side():
    plan = SHUFFLED.batch(5)
    loader = hr.Loader(plan)
    first, second = zip(*zip(loader, loader, strict=True), strict=True)
    assert [lists(first), lists(second)] == [epoch_of(plan, 0), epoch_of(plan, 1)]


def test_failures_so_far_count_after_a_resume():
    plan = hr.Pipeline(range(8)).map(lambda x: 1 // (x % 2)).batch(4)
    loader = hr.Loader(plan, on_error="drop", max_failures=3)
    next(iter(loader))
    with pytest.raises(hr.TooManyFailures):
        list(resumed(plan, loader.state_dict(), on_error="drop", max_failures=3))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda state: {}, "not a headrace state"),
        (lambda state: state | {"version": 99}, "version 99"),
        (lambda state: {"version": 1}, "lacks seed"),
        (lambda state: state | {"position": 21}, "past the end"),
        (lambda state: state | {"epoch": -1}, "at least 0"),
        (lambda state: hr.Loader(hr.Pipeline(range(21)).shuffle()).state_dict(), "another length or order"),
        (lambda state: hr.Loader(hr.Pipeline(range(20))).state_dict(), "another length or order"),
    ],
)
def test_a_wrong_state_is_refused(change, message):
    loader = hr.Loader(SHUFFLED)
    with pytest.raises(ValueError, match=message):
        loader.load_state_dict(change(loader.state_dict()))
