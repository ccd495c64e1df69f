import pytest
from scipy.special import expit

from selector.errors import AdpickError
from selector.policy.ranking import Candidate, rank


def ids(ranked):
    return [each.candidate.id for each in ranked]


def test_ads_go_by_the_chosen_models_ctr_times_the_bid():
    ads = [
        Candidate("cheap", bid=0.1, scores={"a": 0.5, "b": 0.9}),
        Candidate("dear", bid=4, scores={"a": 0.1, "b": 0.001}),
        Candidate("no bid", scores={"a": 0.2, "b": 0.05}),
        Candidate("free", bid=0, scores={"a": 1, "b": 1}),
    ]
    assert ids(rank(ads, "a", None, 9)) == ["dear", "no bid", "cheap", "free"]
    assert ids(rank(ads, "b", None, 2)) == ["cheap", "no bid"]
    assert rank(ads, "a", None, 1)[0][1:] == (0.1, 0.4)


def test_equal_ads_keep_their_order():
    assert ids(rank([Candidate(n, scores={"a": 0.1}) for n in (3, 1, 2)], "a", None, 3)) == [
        3,
        1,
        2,
    ]


def test_coefficients_score_only_the_ads_that_bring_no_score_for_the_arm():
    coefficients = {"intercept": -3, "age": 0.5, "unused": 9}
    features = {"age": 2, "unknown": 9}
    ads = [Candidate(1, None, {"b": 0.9}, features), Candidate(2, None, {"a": 0.01}, features)]
    ctrs = [each.ctr for each in rank(ads, "a", coefficients, 2)]
    assert ctrs == pytest.approx([expit(-2), 0.01])


def test_extreme_features_give_a_ctr_of_zero_or_one():
    ads = [Candidate(x, features={"x": x}) for x in (-1e308, -800, 1e308)]
    assert [each.ctr for each in rank(ads, "a", {"x": 10}, 3)] == [1, 0, 0]


@pytest.mark.parametrize(
    ("features", "coefficients", "cause"),
    [
        ({"x": 1}, None, "the arm has no `coefficients`"),
        (None, {"x": 1}, "no `features`"),
        ({"x": 1e308, "y": -1e308}, {"x": 9, "y": 9}, "too large"),
    ],
)
def test_an_ad_that_cannot_be_scored_is_named(features, coefficients, cause):
    with pytest.raises(AdpickError, match=f"candidate 'boots' .*{cause}"):
        rank([Candidate("boots", scores={"b": 0.1}, features=features)], "a", coefficients, 1)
