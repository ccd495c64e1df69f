import itertools
import multiprocessing
import random
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import msgspec
import numpy as np
import pytest
from pytest import approx
from scipy.stats import chi2_contingency

from selector import limits
from selector.bandit.contextual.features import Feature
from selector.errors import AdpickError, Conflict, TooLarge
from selector.events.schema import decode_impression
from selector.experiments.experiment import Verdict
from selector.policy import sampler
from selector.policy.choice import Policy
from selector.policy.document import build_document, traffic_shares
from tests.policy.making import WINS, belief, chances, document, experiment, request

C_WON = Verdict(winner="c", reason="manual", at=0.0)


def test_probability_is_the_chance_of_winning_the_draw():
    assert chances(document()) == approx(WINS)


def test_frequencies_match_drawing_a_replicate_for_each_arm():
    generator = np.random.default_rng(1)
    rates = generator.binomial(400, [[0.010], [0.012], [0.014], [0.016]], (4, 100)) / 400
    drawn = rates[np.arange(4), generator.integers(100, size=(40_000, 4))]
    policy = Policy(document(experiment("0123"), belief(rates)), random.Random(1).random)
    served = np.bincount([int(policy.select(request()).arm) for _ in range(40_000)])

    def agreement(scores):
        return chi2_contingency([served, np.bincount(scores.argmax(axis=1))]).pvalue

    assert agreement(drawn + generator.random(drawn.shape) * 1e-9) > 0.01
    assert agreement(drawn) < 1e-6  # Wrong on purpose: ties go to the first arm.


@pytest.mark.parametrize("arms", [2, 1000])
def test_an_unrestricted_request_uses_one_random_number(arms):
    numbers = iter([0.0, 1 - 2**-53])
    names = [str(arm) for arm in range(arms)]
    policy = Policy(build_document(experiment(names), None, 0), numbers.__next__)
    assert [policy.select(request()).arm for _ in range(2)] == [names[0], names[-1]]


def test_a_subset_is_drawn_again_and_not_renormalised():
    assert chances(document(), arms=["b", "c"]) == approx({"b": 3 / 4, "c": 1 / 4})
    assert chances(document(), arms=["b", "a", "b", "unknown"]) == approx({"a": 0.5, "b": 0.5})


def test_only_a_proper_subset_is_restricted():
    policy = Policy(document())
    assert policy.select(request(arms=["a", "b"])).restricted
    assert not policy.select(request(arms=["c", "b", "a", "unknown"])).restricted


@pytest.mark.parametrize("eligible", [[], ["unknown"], ["b", "c"]])
def test_no_live_eligible_arm_is_a_conflict(eligible):
    arms = {"a": {}, "b": {"disabled": True}, "c": {"retired": True}}
    with pytest.raises(Conflict, match="no eligible arm"):
        Policy(document(experiment(arms))).select(request(arms=eligible))


def test_an_archived_experiment_chooses_nothing():
    archived = experiment(archived=True)
    with pytest.raises(Conflict, match="archived"):
        Policy(document(archived)).select(request())
    assert traffic_shares(archived, belief(), 0) == {"a": 0, "b": 0, "c": 0}


def test_a_disabled_arm_leaves_the_draw():
    without_b = experiment({"a": {}, "b": {"disabled": True}, "c": {}})
    assert chances(document(without_b)) == approx({"a": 0.5, "c": 0.5})
    assert traffic_shares(without_b, belief(), 0) == approx({"a": 0.5, "b": 0, "c": 0.5})


def test_an_arm_that_the_belief_lacks_gets_an_even_share():
    expected = {arm: 0.75 * share for arm, share in WINS.items()}
    assert chances(document(experiment("abcd"))) == approx({**expected, "d": 0.25})


def test_an_arm_that_never_wins_keeps_the_floor():
    floored = document(experiment("ab", {"floor": 0.05}), belief([[1], [0]]))
    assert chances(floored) == approx({"a": 0.95, "b": 0.05})


def test_paused_shares_stay_frozen_among_those_eligible():
    paused = document(experiment("abcd", paused_shares={"a": 0.1, "b": 0.3, "c": 0.6}))
    assert chances(paused) == approx({"a": 0.1, "b": 0.3, "c": 0.6})
    assert chances(paused, arms=["a", "b", "d"]) == approx({"a": 0.25, "b": 0.75})
    assert chances(paused, arms=["d"]) == {"d": 1}


def test_a_stopped_experiment_serves_the_winner_or_else_the_best_eligible_arm():
    stopped = document(experiment("abcd", verdict=C_WON))
    assert chances(stopped) == {"c": 1}
    assert chances(stopped, arms=["d", "a", "b"]) == {"b": 1}
    disabled = experiment({"a": {}, "b": {}, "c": {"disabled": True}}, verdict=C_WON)
    assert chances(document(disabled)) == {"b": 1}


def test_after_an_automatic_verdict_rivals_keep_the_watch_within_their_caps():
    automatic = msgspec.structs.replace(C_WON, reason="pbest")
    arms = {"a": {}, "b": {"max_share": 0.01}, "c": {}}
    stopped = document(experiment(arms, {"watch": 0.1}, verdict=automatic))
    assert chances(stopped) == approx({"a": 0.05, "b": 0.01, "c": 0.94})
    assert chances(stopped, arms=["a", "b"]) == approx({"a": 0.1, "b": 0.9})
    assert chances(stopped, arms=["a"]) == {"a": 1}
    for firm in (
        experiment(verdict=msgspec.structs.replace(automatic, named=True)),
        experiment(verdict=automatic, pinned="c"),
        experiment(options={"mode": "observe", "control": "c"}, verdict=automatic),
    ):
        assert chances(document(firm)) == {"c": 1}


@pytest.mark.parametrize("contextual", [False, True])
def test_an_arm_that_breached_a_guardrail_gets_the_floor_and_the_rest_are_matched(contextual):
    rates = [[0.9] * 4, [0.3, 0.3, 0.3, 0.1], [0.2] * 4]
    models = np.array(rates).T[:, :, None] if contextual else None
    breached = belief(rates, models=models, breached=np.array([True, False, False]))
    floored = document(experiment(options={"floor": 0.04}), breached)
    assert chances(floored) == approx({"a": 0.04, "b": 0.72, "c": 0.24})
    assert chances(floored, arms=["a"]) == {"a": 1}


def test_a_breached_winner_keeps_its_traffic_only_if_an_operator_named_it():
    breached = belief(breached=np.array([False, False, True]))
    automatic = msgspec.structs.replace(C_WON, reason="pbest")
    assert traffic_shares(experiment(verdict=automatic), breached, 0)["b"] > 0.99
    assert traffic_shares(experiment(verdict=C_WON), breached, 0)["c"] == 1


def test_a_verdict_that_waits_for_an_operator_moves_no_traffic():
    waiting = msgspec.structs.replace(C_WON, promoted=False)
    assert chances(document(experiment(verdict=waiting))) == approx(WINS)


def test_a_pin_outranks_a_verdict_but_not_eligibility():
    pinned = document(experiment(pinned="a", verdict=C_WON))
    assert chances(pinned) == {"a": 1}
    assert chances(pinned, arms=["b", "c"]) == {"c": 1}


def test_observing_serves_the_control_even_after_a_verdict():
    observing = experiment(options={"mode": "observe", "control": "b"}, verdict=C_WON)
    assert chances(document(observing)) == {"b": 1}


def test_max_share_holds_in_a_subset_too():
    capped = document(experiment({"a": {"max_share": 0.2}, "b": {}, "c": {}}))
    assert chances(capped) == approx({"a": 0.2, "b": 0.6, "c": 0.2})
    assert chances(capped, arms=["a", "b"]) == approx({"a": 0.2, "b": 0.8})
    assert chances(capped, arms=["a"]) == {"a": 1}


@pytest.mark.parametrize(
    ("now", "share", "refresh_at"),
    [
        (900, 0, 1001),
        (1000, 0, 1001),
        (1250.5, 0.1, 1251),
        (1999.5, 0.3996, 2000),
        (2000, 0.4, None),
    ],
)
def test_a_ramp_raises_the_share_and_says_when_it_next_will(now, share, refresh_at):
    ramping = experiment({"a": {}, "new": {"max_share": 0.4, "ramp_s": 1000, "added_at": 1000.0}})
    assert traffic_shares(ramping, None, now)["new"] == approx(share, abs=1e-6)
    assert build_document(ramping, None, now).refresh_at == refresh_at


def test_servers_build_the_same_document_within_a_step_of_a_ramp():
    ramping = experiment({arm: {"ramp_s": 3600} for arm in "abc"})
    assert document(ramping, now=0.1) == document(ramping, now=3.5) != document(ramping, now=3.7)
    assert chances(document(ramping, now=0.1)) == approx(dict.fromkeys("abc", 1 / 3))


def by_device(arms="ab", **options):
    """On a phone 7 of 10 members prefer b. Otherwise all prefer a."""
    models = np.zeros((10, 2, 2))
    models[:, 0, 0], models[:7, 1, 1] = 0.01, 0.02
    features = (Feature(name="device", categories=("phone",)),)
    believed = belief([[0], [0]], models=models)
    return document(experiment(arms, {"features": features, **options}), believed)


def test_a_context_gets_the_best_arm_of_a_random_member():
    assert chances(by_device(), context={"device": "phone"}) == approx({"a": 0.3, "b": 0.7})
    for unknown in (None, {}, {"device": "fridge"}, {"device": ["phone"]}):
        assert chances(by_device(), context=unknown) == {"a": 1}


def test_floor_measuring_and_eligibility_hold_with_a_context():
    phone = {"device": "phone"}
    assert chances(by_device(floor=0.4), context=phone) == approx({"a": 0.4, "b": 0.6})
    assert chances(by_device("abc"), context=phone) == approx({"a": 0.2, "b": 1.4 / 3, "c": 1 / 3})
    assert chances(by_device("abc"), context=phone, arms=["a", "c"]) == approx({"a": 0.5, "c": 0.5})
    assert chances(by_device("abc"), context=phone, arms=["c"]) == {"c": 1}


def test_an_integer_names_the_arm_that_its_digits_name():
    numbered = document(experiment(["7", "07", "-1"]))
    assert chances(numbered, arms=[7]) == {"7": 1}
    assert chances(numbered, arms=[-1, 8]) == {"-1": 1}


def test_the_reply_is_an_impression_that_echoes_unit_and_context():
    policy = Policy(document(experiment({"a": {"payload": {"id": 2**63 - 1}}})))
    reply = msgspec.json.encode(policy.select(request(unit=7, context={"geo": ["se"]}, arms=None)))
    event = decode_impression(reply)
    assert (event.arm, event.unit, event.context, event.probability) == ("a", 7, {"geo": ["se"]}, 1)
    assert msgspec.json.decode(reply)["payload"] == {"id": 2**63 - 1}


def test_ads_are_ranked_by_the_chosen_arm_and_each_is_one_impression():
    candidates = [
        {"id": "cheap", "scores": {"a": 0.03, "b": 0.9}},
        {"id": "dear", "bid": 4, "scores": {"a": 0.01, "b": 0.0}},
        {"id": "dull", "scores": {"a": 0.02, "b": 0.0}},
    ]
    decision = Policy(document()).select(
        request(arms=["a"], candidates=candidates, slots=2, unit=1)
    )
    assert [(ad.id, ad.score) for ad in decision.ads] == [("dear", 0.04), ("cheap", 0.03)]
    events = [decode_impression(msgspec.json.encode(each)) for each in [*decision.ads, decision]]
    assert {(event.arm, event.unit, event.restricted) for event in events} == {("a", 1, True)}
    assert len({event.decision_id for event in events}) == 2


def nested(levels):
    return {"x": nested(levels - 1)} if levels else 1


@pytest.mark.parametrize(
    ("fields", "named"),
    [
        ({"arms": ["a"] * (limits.MAX_ARMS + 1)}, "arms"),
        ({"arms": "a"}, "arms"),
        ({"unit": "u" * (limits.MAX_ID_LENGTH + 1)}, "unit"),
        ({"unit": 1.5}, "unit"),
        ({"slots": 0}, "slots"),
        ({"slots": limits.MAX_SLOTS + 1}, "slots"),
        ({"candidates": [{"id": 1}] * (limits.MAX_CANDIDATES + 1)}, "candidates"),
        ({"candidates": [{"id": 1}]}, "scores"),
        ({"context": nested(30)}, "nested at most 29"),
        ({"context": {"x": object()}}, "not JSON"),
    ],
)
def test_a_bad_request_is_refused_with_its_cause(fields, named):
    with pytest.raises(AdpickError, match=named):
        Policy(document()).select(request(**fields))


def test_slots_cannot_multiply_a_large_context():
    policy, context = Policy(document()), {"page": "x" * 1000, "deep": nested(28)}
    assert policy.select(request(context=context)).context == context
    with pytest.raises(TooLarge):
        policy.select(request(context=context, slots=100))


def test_the_cache_of_subsets_is_bounded_and_stays_right(monkeypatch):
    monkeypatch.setattr(sampler, "MAX_CACHED_PROPENSITIES", 100)
    policy = Policy(build_document(experiment("abcdefgh"), None, 0))
    for eligible in itertools.combinations("abcdefgh", 4):
        decision = policy.select(request(arms=eligible))
        assert decision.arm in eligible
        assert decision.probability == approx(1 / 4)
        assert sum(len(cached.rows) for cached in sampler.CACHE.values()) <= 100


def test_a_new_policy_does_not_see_the_subsets_of_the_old_one():
    assert chances(document(experiment(pinned="a")), arms=["a", "b"]) == {"a": 1}
    assert chances(document(experiment(pinned="b")), arms=["a", "b"]) == {"b": 1}


def decide(_):
    policy = Policy(document())
    return [policy.select(request()) for _ in range(2000)]


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_threads_and_forks_share_neither_ids_nor_random_numbers():
    with ThreadPoolExecutor(4) as threads:
        runs = list(threads.map(decide, range(4)))
    for _ in range(3):
        with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as fork:
            runs.append(fork.submit(decide, None).result())
    runs.append(decide(None))
    assert len({decision.decision_id for run in runs for decision in run}) == 8 * 2000
    assert len({tuple(decision.arm for decision in run) for run in runs}) == 8
