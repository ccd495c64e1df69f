from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import multivariate_normal

from selector.bandit.contextual.features import Feature, encode, width
from selector.bandit.contextual.fitting import fit as fit_sums
from selector.bandit.contextual.linear import Ensemble
from selector.bandit.contextual.pooling import Pooled, Sums
from selector.bandit.contextual.segments import segments
from selector.bandit.counts.bootstrap import impression_moments
from selector.bandit.rules import Prior, Rules
from selector.offline.simulate.contextual.counting import Counter
from tests.support.shards import NOW, MemoryShard, click, impression

DEVICE = Feature(name="device", categories=("phone", "desktop", "watch"))
PHONE, DESKTOP = (encode([DEVICE], {"device": name}) for name in ("phone", "desktop"))


def fit(tally, features, rules):
    ctr = (tally.outcomes["click"].events.sum() + 1) / (tally.impressions.sum() + 1)
    return fit_sums(tally.xx[0], tally.xy[0], ctr, features, rules)


def add(counter, arms, encoded, rewards, seeds):
    counter.show(arms, encoded, seeds)
    counter.reward(arms, encoded, rewards, seeds)


def counted(rates, each=4000, seed=0, scale=1.0, arms=None):
    """`rates` is [device, arm]. Every arm is shown `each` times on each device."""
    rng, rates = np.random.default_rng(seed), np.array(rates)
    devices, shown = np.repeat(np.indices(rates.shape).reshape(2, -1), each, axis=1)
    counter = Counter(arms or rates.shape[1], width([DEVICE]), 100)
    rewards = (rng.random(len(shown)) < rates[devices, shown]) * scale
    seeds = rng.integers(2**64, size=len(shown), dtype=np.uint64)
    add(counter, shown, np.eye(3, dtype=np.int8)[devices], rewards, seeds)
    return counter


def fitted(counter, **rules):
    return Ensemble(fit(counter.tally(), [DEVICE], Rules(**rules)))


def test_the_pooled_regression_agrees_with_the_dense_gaussian_one():
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(3, 5, 2)), rng.normal(size=(3, 5, 1))
    covariances = np.array([[[1.0, 2], [2, 4]], [[0.5, 0], [0, 3]]])
    pooled = Pooled(Sums((x.mT @ x)[None], (x.mT @ y)[None]), covariances)
    design = np.einsum("knd,kj->knjd", x, np.eye(3)).reshape(15, 6)
    evidence = []
    for covariance, weights in zip(covariances, pooled.weights(), strict=True):
        prior = np.kron(np.ones((3, 3)), np.eye(2)) + np.kron(np.eye(3), covariance)
        marginal = design @ prior @ design.T + np.eye(15)
        expected = prior @ design.T @ np.linalg.solve(marginal, y.ravel())
        assert weights.ravel() == pytest.approx(expected)
        evidence.append(multivariate_normal(cov=marginal).logpdf(y.ravel()))
    assert np.diff(pooled.log_evidence()) == pytest.approx(np.diff(evidence))


def test_members_centre_on_each_rate_and_scatter_by_its_standard_error():
    truth = np.array([[0.02, 0.10], [0.12, 0.04]])
    ensemble = fitted(counted(truth, each=20_000))
    rates = np.array([ensemble.rates(PHONE), ensemble.rates(DESKTOP)])
    errors = np.sqrt(truth * (1 - truth) / 20_000)
    assert (np.abs(rates.mean(axis=2) - truth) < 3 * errors).all()
    assert rates.std(axis=2) == pytest.approx(errors, rel=0.25)


def test_a_feature_that_does_not_matter_does_not_halve_the_evidence():
    gaps = [
        np.diff(fitted(counted([[0.05, 0.05]] * 3, seed=seed)).rates(PHONE), axis=0).std()
        for seed in range(8)
    ]
    alone, together = (np.sqrt(2 * 0.05 * 0.95 / count) for count in (4000, 12_000))
    assert np.median(gaps) < (alone + together) / 2


def test_an_unseen_category_gets_the_arm_that_is_best_overall():
    ensemble = fitted(counted([[0.02, 0.06], [0.04, 0.12]]))
    assert ensemble.wins(encode([DEVICE], {"device": "fridge"}))[1] > 0.9


@pytest.mark.parametrize("rate", [0, 1])
@pytest.mark.parametrize("each", [0, 1, 1000])
def test_with_no_data_or_equal_rewards_every_arm_has_a_chance(rate, each):
    counter = counted([[rate] * 3] * 2, each) if each else Counter(3, 3, 100)
    assert fitted(counter).wins(PHONE).min() > 0.15


EVENT = st.tuples(
    st.integers(0, 2),
    st.sampled_from(["phone", "desktop", None]),
    st.sampled_from([0, 1e-3, 12, 24]),
    st.sampled_from([0, 0, 1e-6, 1, -1, 1e7]),
    st.integers(0, 3),
)


@given(st.lists(EVENT, min_size=1), st.sampled_from([2, 100]), st.sampled_from([1e-200, 1, 1e12]))
def test_few_visitors_wild_values_and_any_volume_give_finite_models(events, replicates, volume):
    features = [DEVICE, Feature(name="hour", min=0, max=24)]
    arms, devices, hours, values, units = zip(*events, strict=True)
    contexts = b"".join(
        encode(features, {"device": d, "hour": h}) for d, h in zip(devices, hours, strict=True)
    )
    counter, encoded = Counter(3, 4, replicates), np.frombuffer(contexts, np.int8).reshape(-1, 4)
    add(counter, np.array(arms), encoded, np.array(values, float), np.array(units, np.uint64))
    tally = counter.tally()
    with np.errstate(divide="raise", over="raise", invalid="raise"):
        models = fit(replace(tally, xx=tally.xx * volume, xy=tally.xy * volume), features, Rules())
    assert np.isfinite(models).all()


def test_a_trillion_impressions_still_give_the_true_rates():
    truth = np.array([[0.02, 0.10], [0.12, 0.04]])
    tally = counted(truth, each=100).tally()
    xx, xy = np.zeros_like(tally.xx), np.zeros_like(tally.xy)
    rng, contexts = np.random.default_rng(0), np.eye(3, dtype=np.int8)[:2]
    for (device, arm), rate in np.ndenumerate(truth):
        totals = np.array([[1 - rate], [rate]]) * 1e12 // 4
        misses, clicks = np.c_[totals, rng.binomial(totals.astype(int), 0.5, (2, 100))]
        xx[0, arm] += np.outer(misses + clicks, impression_moments(contexts)[device])
        xy[0, arm] += np.outer(clicks, [1, *contexts[device]])
    ensemble = Ensemble(fit(replace(tally, xx=xx, xy=xy), [DEVICE], Rules()))
    rates = np.array([ensemble.rates(PHONE), ensemble.rates(DESKTOP)])
    assert np.abs(rates - truth[..., None]).max() < 1e-5


def test_a_new_arm_is_tried_beside_well_known_ones():
    assert 0.2 < fitted(counted([[0.05, 0.05]] * 2, arms=3)).wins(PHONE)[2] < 0.8


def test_the_unit_of_value_changes_no_choice():
    wins = [fitted(counted([[0.05, 0.052]] * 2, scale=scale)).wins(PHONE) for scale in (1e-3, 1e6)]
    assert 0.02 < wins[0][0] < 0.98
    assert wins[0] == pytest.approx(wins[1])


def test_one_huge_value_wins_only_the_members_that_hold_it():
    counter = counted([[0.10, 0.05]] * 2, each=20_000)
    add(
        counter, np.array([1]), np.eye(3, dtype=np.int8)[:1], np.array([1e4]), np.ones(1, np.uint64)
    )
    assert fitted(counter).wins(PHONE)[1] < 0.65


def test_exploration_and_a_firm_prior_each_narrow_the_ensemble():
    counter = counted([[0.05, 0.05]] * 2, arms=3)
    usual, sharp, firm = (
        fitted(counter, **rules).rates(PHONE)[2].std()
        for rules in ({}, {"exploration": 0.5}, {"prior": Prior(clicks=25)})
    )
    assert sharp == pytest.approx(usual / 2)
    assert firm < usual / 2


def test_the_report_names_the_best_live_arm_of_each_category_that_was_seen():
    tally = counted([[0.02, 0.10, 0.2], [0.12, 0.04, 0.2]]).tally()
    models = fit(tally, [DEVICE], Rules())
    phone, desktop, watch = segments([DEVICE], tally.xx[0], models, "abc", [0, 1])
    assert (phone.best, phone.impressions, desktop.best, desktop.pbest) == ("b", 12_000, "a", 1)
    assert (phone.rate, desktop.rate) == pytest.approx((0.10, 0.12), abs=0.015)
    assert (watch.category, watch.impressions, watch.best) == ("watch", 0, None)


@pytest.mark.parametrize(("half_life_s", "best"), [(None, 0), (600, 1)])
def test_with_a_half_life_a_segments_old_favourite_is_forgotten(half_life_s, best):
    shard = MemoryShard(features=(DEVICE,), half_life_s=half_life_s)
    events = []
    for ts, count, favourite in [(NOW - 86_400, 400, "a"), (NOW, 200, "b")]:
        for number in range(count):
            name, arm = f"{ts}-{number}", "ab"[number % 2]
            events.append(impression(name, ts, arm, context={"device": "phone"}))
            events += [click(name, ts)] * (arm == favourite)
    shard.send(*events, grace_ms=10**9)
    assert Ensemble(fit(shard.tally, [DEVICE], Rules())).wins(PHONE)[best] > 0.95
    assert shard.tally.counts[0, :, 0].tolist() == [300, 300]
