import numpy as np
import pytest

from selector.local.demo.market import ADS, TRUE_CTR, arrive
from selector.local.demo.view import conclusion

VISITORS = 200_000


def test_each_models_ctr_comes_from_showing_its_top_ad():
    visitors = arrive(VISITORS, np.random.default_rng(1))
    earned = np.take_along_axis(visitors.appeal, visitors.scores.argmax(axis=1), axis=1)
    assert earned.mean(axis=0) == pytest.approx(list(TRUE_CTR.values()), abs=5e-5)


def test_visitors_click_by_the_appeal_of_the_ad_they_are_shown():
    visitors = arrive(VISITORS, np.random.default_rng(2))
    favourites = [ADS[ad] for ad in visitors.appeal.argmax(axis=1)]
    assert np.mean(visitors.click(favourites)) == pytest.approx(0.012, abs=0.001)
    assert np.mean(visitors.click([ADS[0]] * VISITORS)) == pytest.approx(0.004, abs=0.0006)


@pytest.mark.parametrize(
    ("winner", "said"),
    [("neural", "It really is the best"), ("gbdt", "in fact neural"), (None, "No verdict yet")],
)
def test_the_conclusion_tells_the_truth_about_the_verdict(winner, said):
    report = {"impressions": 10_000, "clicks": 100, "stop_reason": "pbest", "why_not_stopped": ""}
    text = conclusion(report | {"winner": winner})
    assert said in text
    assert "+20 (+25%)" in text  # An even split earns 0.8%.
