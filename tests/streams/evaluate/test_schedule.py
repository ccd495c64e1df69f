import numpy as np
import pytest
from msgspec.structs import replace

from selector.experiments.changes import apply_spec
from selector.experiments.experiment import Spec
from streams.evaluate.schedule import BATCH_ARMS, REPORT_S, SWEEP_S, Budget, Queue, Schedule

NOW = 1_800_000_000
SHAPES = {n: apply_spec(None, "e", Spec(arms=list(range(n))), NOW, set()) for n in (4, 5)}


def experiment(number, arms=4, **fields):
    return replace(SHAPES[arms], number=number, revision=2, **fields)


def drain(schedule, queue, now, spent_s=0):
    batches = []
    while len(batch := schedule.take(queue, now)):
        schedule.finish(queue, batch, now * 10**6, spent_s, now)
        batches.append(sorted(batch.tolist()))
    return batches


@pytest.fixture
def schedule():
    """Experiments 1 to 6, swept a while ago. The even ones have five arms."""
    schedule = Schedule()
    schedule.adopt([experiment(n, 5 - n % 2) for n in range(1, 7)])
    drain(schedule, Queue.SWEEP, NOW - 10)
    return schedule


def test_new_counts_are_batched_by_shape_and_the_longest_wait_goes_first(schedule):
    schedule.notice(np.array([2, 10**9]), NOW)
    schedule.notice(np.array([1, 3, 4]), NOW + 0.1)
    assert drain(schedule, Queue.REPORT, NOW + 0.2) == [[2, 4], [1, 3]]


def test_experiments_with_long_histories_go_in_smaller_batches(schedule):
    schedule.weigh([1, 3, 5], [10**8, 10**6, 10**6])
    schedule.notice(np.array([1, 3, 5]), NOW)
    assert drain(schedule, Queue.REPORT, NOW) == [[1], [3, 5]]


def test_a_busy_experiment_does_not_wait_behind_thousands_of_others():
    schedule = Schedule()
    schedule.adopt([experiment(n) for n in range(1, 5001)])
    schedule.weigh(range(1, 5001), [100] * 5000)
    schedule.notice(np.arange(1, 5001), NOW)
    for step in range(5):
        schedule.notice(np.array([4321]), NOW + step / 20)
    assert drain(schedule, Queue.BUSY, NOW + 0.25) == [[4321]]
    assert max(map(len, drain(schedule, Queue.REPORT, NOW + 0.25))) == BATCH_ARMS // 4


@pytest.mark.parametrize("during", [False, True])
def test_counts_just_after_a_report_get_a_belief_at_once_and_a_report_later(schedule, during):
    schedule.notice(np.array([1]), NOW)
    batch = schedule.take(Queue.REPORT, NOW)
    steps = [
        lambda: schedule.finish(Queue.REPORT, batch, 0, 0, NOW),
        lambda: schedule.notice(batch, NOW + 0.1),
    ]
    for step in reversed(steps) if during else steps:
        step()
    assert drain(schedule, Queue.BELIEF, NOW + 0.1) == [[1]]
    assert schedule.first_due_at(Queue.REPORT) == NOW + REPORT_S


def test_when_reports_fall_behind_beliefs_go_ahead_and_the_sweep_gives_way(schedule):
    schedule.notice(np.array([1, 2]), NOW)
    assert drain(schedule, Queue.BELIEF, NOW) == []
    assert schedule.take(Queue.REPORT, NOW).tolist() == [1]
    assert (schedule.urgency(Queue.SWEEP, NOW), schedule.urgency(Queue.SWEEP, NOW + 3)) == (1, 0)
    assert drain(schedule, Queue.BELIEF, NOW + 0.1) == [[2]]
    assert schedule.lag_s(NOW + 3) == 3


def test_a_costly_experiment_rests_in_proportion(schedule):
    schedule.notice(np.array([1]), NOW)
    drain(schedule, Queue.REPORT, NOW, spent_s=0.2)
    schedule.notice(np.array([1]), NOW + 1)
    assert NOW + 4 < schedule.first_due_at(Queue.REPORT) < schedule.first_due_at(Queue.BELIEF)


def test_an_archived_experiment_is_assessed_once_more_and_then_never(schedule):
    schedule.edit([experiment(1, archived=True)], NOW)
    assert drain(schedule, Queue.REPORT, NOW) == [[1]]
    schedule.expect(1, NOW + 5)
    schedule.adopt([experiment(7, archived=True)])
    schedule.advance_watermark(later := NOW + 2 * SWEEP_S, later)
    assert drain(schedule, Queue.REPORT, later) == []
    assert sorted(drain(schedule, Queue.SWEEP, later)) == [[2, 4, 6], [3, 5]]


def test_a_window_that_closes_brings_a_report(schedule):
    schedule.expect(3, NOW + 5)
    schedule.advance_watermark(NOW + 4, NOW + 60)
    assert drain(schedule, Queue.REPORT, NOW + 60) == []
    schedule.advance_watermark(NOW + 5, NOW + 61)
    assert drain(schedule, Queue.REPORT, NOW + 61) == [[3]]


def test_counts_whose_notice_was_lost_are_swept_at_once(schedule):
    schedule.recover(np.array([1, 3]), np.array([NOW - 11, NOW - 9]) * 10**6)
    assert drain(schedule, Queue.SWEEP, NOW) == [[3]]


def test_an_experiment_that_was_given_up_is_never_due(schedule):
    schedule.notice(np.array([1]), NOW)
    schedule.drop(np.array([1, 99]))
    schedule.notice(np.array([1]), NOW)
    assert drain(schedule, Queue.REPORT, NOW) == []
    assert schedule.numbers().tolist() == [2, 3, 4, 5, 6]


def test_a_queue_gets_more_of_the_core_as_it_falls_behind_and_less_under_a_backlog():
    def rest_s(urgency, backlogged):
        budget = Budget(Queue.REPORT, rests_until=NOW)
        budget.spend(0.1, urgency, NOW, backlogged)
        return budget.rests_until - NOW

    assert 0.1 < rest_s(1, False) < rest_s(0, False) < rest_s(0, True)
