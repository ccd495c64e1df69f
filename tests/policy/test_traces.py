import random
from collections import Counter

import numpy as np
import pytest
from pytest import approx

from selector.bandit.contextual.features import Feature
from selector.policy.choice import Policy
from selector.policy.traces import arm_tag, read_trace, request_id
from tests.policy.making import belief, document, experiment, request

DRAWS = 20_000


def decisions(of_document, count=DRAWS, **fields):
    policy = Policy(of_document, random.Random(1).random)
    return [policy.select(request(unit=unit, **fields)) for unit in range(count)]


def trace_of(shown):
    return read_trace(shown.decision_id.rpartition("~")[2])


def pair_sums(made):
    sums = Counter()
    for decision in made:
        if decision.rival:
            sums[decision.arm + decision.rival] += decision.rival_weight / len(made)
    return sums


@pytest.mark.parametrize("arms", [None, ["a", "c"], ["b"]])
def test_the_id_carries_what_the_fields_say(arms):
    for decision in decisions(document(), 50, arms=arms):
        trace = trace_of(decision)
        assert trace.arm_check == arm_tag("home", decision.arm) & 0xFFFF
        assert trace.importance == approx(decision.importance, rel=4e-4)
        assert trace.restricted == decision.restricted == (arms is not None)
        assert (decision.rival is not None) == (arms == ["a", "c"])
        assert trace.rival_tag == (decision.rival and arm_tag("home", decision.rival))
        assert trace.rival_weight == approx(decision.rival_weight or 0, rel=4e-4)


@pytest.mark.parametrize(
    "options", [{}, {"sticky": True}, {"control": "c", "holdout": 0.4}], ids=str
)
def test_each_pair_of_eligible_arms_is_weighed_alike_both_ways(options):
    shares = {"a": 0.7, "b": 0.2, "c": 0.1, "d": 0.5}
    skewed = document(experiment("abcd", options, paused_shares=shares))
    sums = pair_sums(decisions(skewed, arms=list("abc")))
    assert set(sums) == {"ab", "ba", "ac", "ca", "bc", "cb"}
    for pair, total in sums.items():
        assert total == approx(sums[pair[::-1]], rel=0.15)


@pytest.mark.parametrize("options", [{}, {"control": "c", "holdout": 0.4}], ids=str)
def test_importance_turns_the_traffic_into_an_even_split(options):
    compared = [d for d in decisions(document(experiment(options=options))) if not d.restricted]
    for arm in "abc":
        total = sum(decision.importance for decision in compared if decision.arm == arm)
        assert total / len(compared) == approx(1 / 3, rel=0.06)


def test_a_choice_that_was_no_draw_has_importance_one_and_no_rival():
    pinned = decisions(document(experiment(pinned="a")), 20, arms=["a", "b"])
    held = decisions(document(experiment(options={"control": "c", "holdout": 0.5})), 50)
    for decision in pinned + [each for each in held if each.restricted]:
        assert trace_of(decision)[1:4] == (1, True, None)


def test_importance_follows_the_context():
    models = np.zeros((10, 2, 2))
    models[:, 0, 0], models[:8, 1, 1] = 0.01, 0.02
    features = (Feature(name="device", categories=("phone",)),)
    made = document(experiment("ab", {"features": features}), belief([[0], [0]], models=models))
    phones = decisions(made, 50, context={"device": "phone"})
    assert {d.arm: d.importance for d in phones} == approx({"a": 1 / 0.4, "b": 1 / 1.6})


def test_an_arm_that_could_not_have_ranked_the_ads_restricts_the_decision():
    asked = request(candidates=[{"id": 1, "scores": {"a": 0.1, "b": 0.1}}])
    for rival_number, rival in [(0.0, "b"), (0.99, None)]:
        decision = Policy(document(), iter([0.0, rival_number]).__next__).select(asked)
        assert (decision.arm, decision.restricted, decision.rival) == ("a", True, rival)
        assert trace_of(decision.ads[0]).restricted


def test_each_ad_carries_the_trace_its_bid_and_its_request():
    scores = dict.fromkeys("abc", 0.1)
    ads = [{"id": bid, "bid": bid, "scores": scores} for bid in range(1, 13)]
    decision = Policy(document()).select(request(candidates=ads, slots=12))
    assert not decision.restricted
    assert (decision.bid, [ad.bid for ad in decision.ads]) == (12, list(range(12, 0, -1)))
    assert {trace_of(ad) for ad in decision.ads} == {trace_of(decision)}
    assert len({ad.decision_id for ad in decision.ads}) == 12
    assert {request_id(ad.decision_id) for ad in decision.ads} == {decision.decision_id}


@pytest.mark.parametrize("own", ["order-12", "order-12~12348000", "a" * 25 + "-1"])
def test_a_caller_s_own_id_is_its_own_request(own):
    assert request_id(own) == own
