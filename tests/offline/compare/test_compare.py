import os

import numpy as np
import pytest
from click.testing import CliRunner
from pytest import approx

from selector.cli.main import main
from selector.offline.compare.totals import Totals, compare

ABC = "arm,impressions,clicks\nA,800,40\nB,800,56\nC,800,32\n"


def compared(impressions, clicks):
    names = [str(n) for n in range(len(clicks))]
    return compare(Totals(names, np.array(impressions, float), np.array(clicks, float)))


def test_the_worked_example_is_reproduced(adpick, saved):
    report = adpick.json("report", saved(ABC))
    a, b, _ = arms = report["arms"]
    curves = [(arm["posterior"]["alpha"], arm["posterior"]["beta"]) for arm in arms]
    assert curves == [(41, 761), (57, 745), (33, 769)]
    assert [arm["posterior"]["mean"] for arm in arms] == approx([0.0511, 0.0711, 0.0411], abs=5e-5)
    assert a["interval"] + b["interval"] == approx([0.0370, 0.0674, 0.0543, 0.0898], abs=5e-5)
    assert [arm["pbest"] for arm in arms] == approx([0.0461, 0.9507, 0.0032], abs=5e-5)
    over_a, over_c, _ = report["pairs"]
    assert (over_a["arm"], over_a["against"], over_c["against"]) == ("B", "A", "C")
    assert (over_a["probability"], over_c["probability"]) == approx((0.9534, 0.9957), abs=5e-5)
    assert over_a["lift"] == approx(0.390, abs=5e-4)
    losses = over_a["expected_loss"], over_a["expected_loss_against"]
    assert losses == approx((0.00023, 0.02018), abs=5e-6)


def test_an_arm_with_no_data_matches_the_closed_form():
    # Against a uniform rate, an arm with rate p wins with chance p, and loses (1 - p)² / 2.
    report = compared([10**9, 0], [10**7, 0])
    assert report.arms[0].pbest == approx(0.01, abs=1e-4)
    assert report.arms[0].expected_loss == approx(0.99**2 / 2, abs=1e-4)
    assert report.pairs[0].probability == approx(0.99, abs=1e-4)


@pytest.mark.parametrize(
    ("impressions", "clicks"),
    [([1000, 3000, 50], [0, 0, 0]), ([5, 9], [5, 9]), ([10**8, 10**8, 900], [10**5, 100_300, 0])],
)
def test_lopsided_posteriors_agree_with_plain_draws(impressions, clicks):
    report = compared(impressions, clicks)
    alpha, beta = np.add(clicks, 1), np.subtract(impressions, clicks) + 1
    draws = np.random.default_rng(5).beta(alpha, beta, (300_000, len(clicks)))
    best = draws.max(axis=1, keepdims=True)
    assert [arm.pbest for arm in report.arms] == approx((draws == best).mean(axis=0), abs=0.004)
    assert [a.expected_loss for a in report.arms] == approx((best - draws).mean(axis=0), rel=0.04)
    own = draws[:, int(report.leader)]
    assert (best[:, 0] <= own * (1 + report.value_remaining)).mean() == approx(0.95, abs=0.004)


def test_many_equal_arms_share_pbest_and_only_some_are_paired():
    report = compared([1000] * 200, [10] * 200)
    assert [arm.pbest for arm in report.arms] == approx([1 / 200] * 200)
    assert len(report.pairs) == 40 * 39 / 2


def test_a_lift_over_an_arm_with_no_clicks_is_not_given_a_false_precision(adpick, saved):
    shown = adpick("report", saved("arm,impressions,clicks\nA,800,0\nB,800,56\n")).stdout
    assert "over +1,000%" in shown and "+5600" not in shown


def test_rows_of_one_arm_are_added_up(adpick, saved):
    report = adpick.json("report", saved(ABC + "A,200,10\n"))
    assert (report["arms"][0]["impressions"], report["arms"][0]["clicks"]) == (1000, 50)


def test_names_that_differ_only_in_case_are_pointed_out(adpick, saved):
    assert "'A' and 'a' are counted apart" in adpick("report", saved(ABC + "a,9,1\n")).stderr


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (ABC + "D,5,6\n", "line 5: more clicks than impressions"),
        ("arm,impressions,clicks\nA,5,1\n", "a comparison takes two"),
        ("test_id,arm,impressions,clicks\nx,A,5,1\nx,B,5,1\ny,A,5,1\n", "line 4: a second test"),
    ],
)
def test_a_table_that_is_not_one_comparison_is_refused(adpick, saved, text, message):
    assert message in adpick.refusal("report", saved(text))


def test_names_stay_text_in_the_terminal_and_the_plot(adpick, saved, tmp_path):
    table = saved(ABC.replace("A,", "[/b] $5^$,").replace("B,", "\x1b]0;B,"))
    shown = adpick("report", table, "--plot", tmp_path / "plot.svg").stdout
    assert "[/b] $5^$" in shown and "\x1b" not in shown
    assert "[/b] $5^$: 4.6%" in (tmp_path / "plot.svg").read_text()


def test_a_platform_export_is_read_under_its_own_headings(adpick, saved):
    report = adpick.json("report", saved('Ad name,Impr.,Link clicks\nx,"2,000",30\ny,500,\n'))
    assert [arm["ctr"] for arm in report["arms"]] == [0.015, 0]


def test_a_name_that_the_output_cannot_encode_is_escaped(saved):
    table = saved(ABC.replace("B,", "秋,"))
    shown = CliRunner(charset="cp1252").invoke(main, ["report", str(table)], catch_exceptions=False)
    assert "\\u79cb > A" in shown.stdout and "The leader is '\\u79cb'" in shown.stdout


def test_a_table_may_come_through_a_pipe(adpick):
    source, sink = os.pipe()
    with os.fdopen(sink, "w") as pipe:
        pipe.write(ABC)
    with os.fdopen(source):
        assert adpick.json("report", f"/dev/fd/{source}")["leader"] == "B"


def test_a_plot_that_cannot_be_written_is_a_plain_error(adpick, saved, tmp_path):
    refusal = adpick.refusal("report", saved(ABC), "--plot", tmp_path / "absent" / "plot.png")
    assert "cannot write the plot" in refusal
