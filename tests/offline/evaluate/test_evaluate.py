import asyncio
import time

import msgspec
import pytest
from pytest import approx

from selector.events.schema import Click, Impression
from selector.experiments.changes import apply_spec
from selector.experiments.experiment import Spec
from selector.kafka.control import ControlLog
from selector.kafka.publisher import Publisher

LOG = """arm,propensity,clicked,new,revenue
a,0.8,yes,0.4,3
a,0.8,no,0.4,
a,0.8,no,0.8,
b,0.25,yes,0.5,10
"""


def figures(policy):
    return policy["ips"]["value"], policy["snips"]["value"], policy["effective_sample_size"]


def test_each_kind_of_policy_matches_arithmetic_by_hand(adpick, saved):
    flags = "--uniform", "--arm", "b", "--shares", "a=0.8,b=0.2", "--target-column", "new"
    uniform, fixed, shares, column = adpick.json("evaluate", saved(LOG), *flags)["policies"]
    assert figures(uniform) == approx((2.625 / 4, 2.625 / 3.875, 3.875**2 / (3 * 0.625**2 + 4)))
    assert figures(fixed) == approx((1, 1, 1))
    assert figures(shares) == approx((1.8 / 4, 1.8 / 3.8, 3.8**2 / 3.64))
    assert figures(column) == approx((2.5 / 4, 2.5 / 4, 16 / 5.5))


def test_a_value_column_takes_the_place_of_clicks(adpick, saved):
    evaluation = adpick.json("evaluate", saved(LOG), "--value-column", "revenue")
    assert evaluation["logged"]["value"] == 13 / 4
    assert evaluation["policies"][0]["ips"]["value"] == (0.625 * 3 + 2 * 10) / 4


def test_refunds_and_rows_with_no_unit_are_accepted(adpick, saved):
    table = saved('arm,probability,net,who\na,0.5,-$3,x\na,0.5,"1,203",\nb,0.5,,x\nb,0.5,0,\n')
    flags = "--value-column", "net", "--unit-column", "who", "--arm", "a"
    assert adpick.json("evaluate", table, *flags)["policies"][0]["ips"]["value"] == 600


def test_every_outcome_of_an_export_is_shown_with_its_interval(adpick, saved):
    header = "arm,probability,click,value,outcome.purchase,outcome.hide\n"
    table = saved(header + "a,0.5,1,0,30,0\na,0.5,0,0,0,1\nb,0.5,1,0,10,0\nb,,0,0,0,0\n" * 50)
    evaluation = adpick.json("evaluate", table, "--arm", "a", "--reward", "purchase")
    (policy,) = evaluation["policies"]
    outcomes = {name: each["snips"] for name, each in policy["outcomes"].items()}
    assert {n: o["value"] for n, o in outcomes.items()} == {
        "click": 0.5,
        "purchase": 15,
        "hide": 0.5,
    }
    assert all(o["interval"][0] < o["value"] < o["interval"][1] for o in outcomes.values())
    assert policy["snips"] == outcomes["purchase"]
    assert evaluation["notes"][0] == "50 impressions have no probability, and are left out."
    assert "hide per impression" in adpick("evaluate", table).stdout


def test_probabilities_that_do_not_fit_the_log_are_pointed_out(adpick, saved):
    table = saved("arm,probability,click\n" + "a,0.25,1\nb,0.25,0\n" * 50)
    assert "average 2.00, not 1" in adpick.json("evaluate", table)["notes"][0]


def test_a_log_of_several_experiments_needs_one_named(adpick, saved):
    table = saved("experiment,arm,probability,click\nx,a,1,1\ny,b,0.5,0\ny,c,0.5,1\n")
    assert "--experiment" in adpick.refusal("evaluate", table)
    evaluation = adpick.json("evaluate", table, "--experiment", "y")
    assert (evaluation["arms"], evaluation["policies"][0]["ips"]["value"]) == (2, 0.5)


@pytest.mark.parametrize(
    ("text", "flags", "message"),
    [
        (LOG + "b,0.00,no,1,\n", [], "line 6: probability is 0"),
        (LOG, ["--arm", "z"], "never shows ['z']"),
        (LOG, ["--shares", "a=0.5,b=0.2"], "add up to 1"),
        (LOG, ["--click-column", "tap"], "no column 'tap'"),
        (LOG, ["--reward", "sale"], "no outcome 'sale'"),
        ("arm,probability,click,value,currency\na,1,1,2,USD\na,1,1,2,EUR\n", [], "['EUR', 'USD']"),
        (LOG, ["--topics"], "either LOG"),
    ],
)
def test_what_the_log_cannot_answer_is_refused(adpick, saved, text, flags, message):
    assert message in adpick.refusal("evaluate", saved(text), *flags)


def test_the_topics_give_the_same_estimates_as_a_file(adpick, saved, settings):
    rows = [("a", 0.8, 3), ("a", 0.8, 0), ("a", 0.8, 0), ("b", 0.25, 10)]
    encode, now = msgspec.json.encode, time.time()
    shown = [Impression(n, "home", arm, now, probability=p) for n, (arm, p, _) in enumerate(rows)]
    spec = Spec(arms=["a", "b"], reward="value")

    async def publish():
        async with ControlLog(settings) as control, Publisher(settings) as publisher:
            for name in ("home", "idle"):
                await control.change(
                    name, "apply", lambda _, n=name: apply_spec(None, n, spec, 0, set())
                )
            clicks = [encode(Click(n, now, rows[n][2])) for n in (0, 3, 3)]
            await publisher.events([*map(encode, shown * 2), b"garbage"], clicks)

    asyncio.run(publish())
    flags = "evaluate", "--topics", "--kafka", settings.kafka, "--prefix", settings.prefix
    (from_topics,) = adpick.json(*flags, "--experiment", "home")["policies"]
    (from_file,) = adpick.json("evaluate", saved(LOG), "--value-column", "revenue")["policies"]
    assert figures(from_topics) == approx(figures(from_file))
    assert list(from_topics["outcomes"]) == ["click", "value"]
    assert "no impression of 'idle'" in adpick.refusal(*flags, "--experiment", "idle")
    assert "no experiment 'away'" in adpick.refusal(*flags, "--experiment", "away")
