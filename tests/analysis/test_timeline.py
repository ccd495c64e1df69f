import numpy as np

from selector.analysis.report.timeline import MAX_CHARTED_ARMS, days_of, rates_of
from tests.support.tallies import START, experiment_of, tally_of


def test_each_utc_day_has_a_row_for_each_arm_that_was_shown():
    """The first of these periods of eight hours starts at 08:00."""
    shown, clicks = [[10, 0], [30, 0], [5, 20]], [[1, 0], [3, 0], [0, 5]]
    days = days_of(experiment_of(2), tally_of(shown, clicks, width_s=8 * 3600, value=2.5)).days
    assert [(d.day, d.arm, d.impressions, d.clicks, d.ctr) for d in days] == [
        ("2027-01-15", "a", 40, 4, 0.1),
        ("2027-01-16", "a", 5, 0, 0),
        ("2027-01-16", "b", 20, 5, 0.25),
    ]
    assert (days[0].outcomes["value"].total, days[0].outcomes["value"].rate) == (10, 0.25)


def test_a_chart_is_bounded_however_many_arms_and_periods_and_loses_no_count():
    shown = np.tile(np.arange(1, 41), (1000, 1))
    rates = rates_of(experiment_of(40), tally_of(shown, shown // 10), "click", [], 60)
    assert [arm.name for arm in rates.arms] == [f"arm{n}" for n in range(40 - MAX_CHARTED_ARMS, 40)]
    assert 30 <= len(rates.starts) <= 60
    assert [START, *rates.ends] == [*rates.starts, START + 10_000]
    assert (sum(rates.arms[-1].impressions), set(rates.arms[-1].rates)) == (40_000, {0.1})


def test_an_experiment_with_no_impressions_has_an_empty_chart_and_no_days():
    experiment, tally = experiment_of(2), tally_of([0, 0], [0, 0])
    rates = rates_of(experiment, tally, "click", [], 60)
    assert (rates.starts, [arm.rates for arm in rates.arms]) == ([], [[], []])
    assert days_of(experiment, tally).days == []
