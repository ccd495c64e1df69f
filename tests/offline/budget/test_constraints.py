import itertools
from fractions import Fraction

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from selector.errors import Conflict
from selector.offline.budget.constraints import Campaign, Guardrails, plan_moves

seldom = st.sampled_from([False, False, False, True])


def campaigns(budgets, most):
    one = st.builds(
        Campaign,
        name=st.just("c"),
        budget=budgets,
        wanted=st.integers(-(10**6), 10**6) | st.integers(-500, 500),
        chance_more_helps=st.floats(0, 1),
        new=seldom,
        judged=seldom.map(lambda rare: not rare),
        over_cpa=seldom,
    )
    return st.lists(one, min_size=2, max_size=most)


def keeps_the_guardrails(campaign, change, total, new_share):
    """The rules again, in exact arithmetic."""
    least = total * new_share if campaign.new else 0
    step = max(100, Fraction(campaign.budget, 20))
    topped_up = 0 < change < max(step, least - campaign.budget) + 1 and campaign.budget < least
    return (
        abs(change) * 5 <= campaign.budget
        and (change == 0 or abs(change) >= step)
        and campaign.budget + change >= least
        and not (campaign.over_cpa and change > 0)
        and (campaign.judged or change == 0 or topped_up)
    )


@settings(max_examples=400)
@given(campaigns(st.integers(1, 10**9) | st.integers(9000, 14_000), 12), st.sampled_from([5, 10]))
def test_the_total_is_conserved_and_no_guardrail_is_broken(campaigns, percent):
    try:
        moves = plan_moves(campaigns, Guardrails(new_share=percent / 100))
    except Conflict:
        total = sum(c.budget for c in campaigns)
        assert any(c.new and c.budget * 100 < total * percent for c in campaigns)
        return
    assert sum(move.change for move in moves) == 0
    total = sum(campaign.budget for campaign in campaigns)
    for campaign, move in zip(campaigns, moves, strict=True):
        assert keeps_the_guardrails(campaign, move.change, total, Fraction(percent, 100))
        assert move.reasons


@given(campaigns(st.integers(1, 10**6), 12))
def test_with_nothing_owed_no_move_goes_past_or_against_the_evidence(campaigns):
    moves = plan_moves(campaigns, Guardrails(new_share=0))
    for campaign, move in zip(campaigns, moves, strict=True):
        assert min(campaign.wanted, 0) <= move.change <= max(campaign.wanted, 0)


@given(campaigns(st.integers(450, 650), 3), st.integers(25, 55))
def test_a_conflict_is_reported_only_when_no_plan_exists(campaigns, percent):
    total, share = sum(campaign.budget for campaign in campaigns), Fraction(percent, 100)
    options = [
        [change for change in range(-130, 131) if keeps_the_guardrails(c, change, total, share)]
        for c in campaigns
    ]
    last = set(options.pop())
    exists = any(-sum(changes) in last for changes in itertools.product(*options))
    try:
        plan_moves(campaigns, Guardrails(new_share=percent / 100))
        assert exists
    except Conflict:
        assert not exists


def campaign(name, budget, wanted=0, chance=0.5, new=False, judged=True, over_cpa=False):
    return Campaign(name, budget * 100, wanted * 100, chance, new, judged, over_cpa)


def changes(*campaigns):
    return [move.change / 100 for move in plan_moves(campaigns, Guardrails())]


def test_the_side_that_wants_more_is_scaled_down_evenly():
    rising = campaign("a", 200, 40, 0.9), campaign("b", 100, 20, 0.8)
    assert changes(*rising, campaign("c", 150, -90, 0.1)) == [20, 10, -30]


def test_too_little_to_share_goes_to_the_most_promising():
    rising = [campaign(str(chance), 100, 20, chance) for chance in (0.7, 0.99, 0.8)]
    assert changes(*rising, campaign("c", 30, -20, 0.1)) == [0, 6, 0, -6]


def test_a_new_campaign_is_topped_up_at_the_expense_of_the_least_promising():
    others = campaign("a", 855, chance=0.6), campaign("b", 100, chance=0.4)
    assert changes(campaign("new", 45, new=True), *others) == [5, 0, -5]


@pytest.mark.parametrize(
    ("campaigns", "other"),
    [
        ([campaign("new", 10, new=True), campaign("a", 990)], "--max-move"),
        ([campaign("new", 45, new=True, over_cpa=True), campaign("a", 955)], "--max-cpa"),
        ([campaign("new", 45, new=True), campaign("a", 955)], "total is conserved.*--min-move"),
    ],
)
def test_guardrails_that_cannot_all_hold_are_named(campaigns, other):
    with pytest.raises(Conflict, match=f"'new' must have 5% .*--new-share.*{other}"):
        changes(*campaigns)
