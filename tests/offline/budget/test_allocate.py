import csv
import io
from datetime import date, timedelta

import pytest
from pytest import approx

WORKED = """channel,spend,conversions,value
LinkedIn,"12,000",6,"180,000"
Google Ads,"9,000",5,"100,000"
Meta,"4,000",1,"15,000"
"""
HEADER = "channel,spend,conversions,budget,days,impressions\n"
STRONG_AND_WEAK = HEADER + "strong,3000,300,100,30,90000\nweak,3000,100,100,30,90000\n"


def field(allocation, name):
    return [channel[name] for channel in allocation["channels"]]


def daily(days, row):
    lines = (row(date(2026, 1, 1) + timedelta(day), day) for day in range(days))
    return "date,channel,spend,conversions,budget\n" + "".join(lines)


def test_the_worked_table_is_reproduced_within_half_a_point(adpick, saved):
    allocation = adpick.json("allocate", saved(WORKED), "--prior-rate", 0.4, "--floor", 0.05)
    assert field(allocation, "name") == ["LinkedIn", "Google Ads", "Meta"]
    assert field(allocation, "pbest_by_count") == approx([0.385, 0.464, 0.151], abs=0.005)
    assert field(allocation, "pbest") == approx([0.572, 0.302, 0.127], abs=0.005)
    assert field(allocation, "share") == approx([0.536, 0.307, 0.158], abs=0.005)
    assert sum(field(allocation, "share")) == approx(1)


def test_with_no_value_recorded_the_rate_decides(adpick, saved):
    allocation = adpick.json("allocate", saved("channel,spend,conversions,value\na,9,3,\nb,9,1,\n"))
    assert allocation["outcome"] == "conversions"
    assert field(allocation, "pbest") == field(allocation, "pbest_by_count")


def test_one_large_value_is_pointed_out_and_can_be_capped(adpick, saved):
    table = saved("channel,spend,conversions,value\nlucky,900,1,900000\nsteady,900,30,3000\n")
    assert "'lucky' leads on the value of only 1" in adpick.json("allocate", table)["notes"][0]
    assert field(adpick.json("allocate", table, "--max-value", 500), "pbest")[1] > 0.9


def test_the_target_is_the_best_split_under_diminishing_returns(adpick, saved):
    table = saved(HEADER + "a,1e8,1.2e7,100,1e6,1e9\nb,1e8,1e7,100,1e6,1e9\n")
    allocation = adpick.json("allocate", table)
    odds = 1.2 ** (1 / 0.3)
    assert field(allocation, "target") == approx([200 * odds / (1 + odds), 200 / (1 + odds)], 1e-3)
    assert field(allocation, "proposed") == [120, 80]
    assert field(allocation, "expected_outcome") == approx([12 * 1.2**0.7, 10 * 0.8**0.7], 1e-3)
    assert field(allocation, "marginal_return") == approx([0.7 * 0.12, 0.7 * 0.1], 1e-3)
    assert field(allocation, "marginal_return_of_rest") == approx([0.7 * 0.1, 0.7 * 0.12], 1e-3)
    assert "Limited to 20% a day." in field(allocation, "reasons")[0]


def test_a_move_is_in_proportion_to_how_one_sided_the_evidence_is(adpick, saved):
    table = saved(HEADER + "a,3000,110,100,30,90000\nb,3000,100,100,30,90000\n")
    a, _ = adpick.json("allocate", table)["channels"]
    assert 0.7 < a["chance_more_helps"] < 0.8
    strength = 2 * a["chance_more_helps"] - 1
    assert a["proposed"] - 100 == approx((a["target"] - 100) * strength, abs=0.02)


@pytest.mark.parametrize(
    ("text", "flags", "reason"),
    [
        (STRONG_AND_WEAK, ["--max-cpa", 9], "exceed the cost per acquisition"),
        (STRONG_AND_WEAK.replace("300,100,30,90000", "300,100,30,999"), [], "Not judged"),
        (STRONG_AND_WEAK.replace("3000,300", "29,25"), [], "Not judged"),
        (STRONG_AND_WEAK.replace("3000,300", "3000,103"), [], "is skipped"),
    ],
)
def test_a_guardrail_holds_a_budget_and_says_so(adpick, saved, text, flags, reason):
    allocation = adpick.json("allocate", saved(text), *flags)
    assert field(allocation, "proposed") == [100, 100]
    assert reason in " ".join(field(allocation, "reasons")[0])


def test_a_paused_campaign_stays_paused(adpick, saved):
    allocation = adpick.json("allocate", saved(STRONG_AND_WEAK + "off,50,40,0,2,5000\n"))
    assert field(allocation, "proposed") == [120, 80, 0]


@pytest.mark.parametrize(("days", "weak"), [(6, 10), (7, 8.8)])
def test_daily_rows_tell_whether_a_campaign_is_new(adpick, saved, days, weak):
    text = daily(days, lambda day, _: f"{day},a,189,60,189\n{day},b,11,0,11\n")
    allocation = adpick.json("allocate", saved(text), "--min-move", 0)
    assert field(allocation, "proposed") == [200 - weak, weak]


def test_only_the_recent_window_and_the_latest_budget_count(adpick, saved):
    table = saved(daily(90, lambda day, n: f"{day},a,50,{9 * (n < 60)},{n + 1}\n{day},b,50,2,50\n"))
    recent = adpick.json("allocate", table)
    assert field(recent, "conversions") == [0, 60]
    assert field(recent, "budget") == [90, 50]
    assert "Left out 120 rows from before 2026-03-02" in adpick("allocate", table).stderr
    assert field(adpick.json("allocate", table, "--window-days", 0), "conversions") == [540, 180]


@pytest.mark.parametrize(
    ("text", "flags", "message"),
    [
        (WORKED, ["--floor", 0.4], "3 channels cannot each have a floor"),
        (WORKED, ["--floor", "nan"], "not a number"),
        (WORKED, ["--max-cpa", 5], "needs a budget column"),
        (WORKED + "X,5,2,\n", [], "line 5: these conversions have no value"),
        (WORKED + "X,5,,9\n", [], "line 5: this value has no conversions"),
        (STRONG_AND_WEAK + "x,5,2,,3,10\n", [], "line 4: this channel has no budget"),
        (STRONG_AND_WEAK + "weak,5,2,7,3,10\n", [], "a different budget"),
        ("channel,spend,conversions\na,0,0\nb,0,0\n", [], "no channel has any spend"),
    ],
)
def test_what_cannot_be_allocated_is_refused(adpick, saved, text, flags, message):
    assert message in adpick.refusal("allocate", saved(text), *flags)


def with_column(heading, *cells, text=STRONG_AND_WEAK + "third,3000,900,100,30,90000\n"):
    return "".join(
        f"{row},{cell}\n" for row, cell in zip(text.splitlines(), (heading, *cells), strict=True)
    )


@pytest.mark.parametrize(
    "column",
    [
        ("Campaign status", "Enabled", "Enabled", "Removed"),
        ("Ad set delivery", "active", "learning", "not_delivering"),
        ("Campaign state,Status", "enabled,Eligible", "enabled,", "enabled,Campaign paused"),
    ],
)
def test_a_campaign_that_is_not_running_gets_and_gives_nothing(adpick, saved, column):
    allocation = adpick.json("allocate", saved(with_column(*column)))
    assert field(allocation, "proposed") == [120, 80, 0]
    assert field(allocation, "share") == approx([0.95, 0.05, 0])


def test_the_latest_status_stands_and_an_unknown_one_is_named(adpick, saved):
    text = daily(2, lambda day, _: f"{day},a,50,5,50\n{day},b,50,5,50\n{day},c,50,5,50\n")
    table = saved(with_column("status", "paused", "on", "on", "on", "paused", "aktiv", text=text))
    assert field(adpick.json("allocate", table), "budget") == [50, 0, 50]
    assert "Took ['aktiv'] under 'status' to mean running" in adpick("allocate", table).stderr
    assert field(adpick.json("allocate", table, "--status-column", ""), "budget") == [50] * 3


@pytest.mark.parametrize("kind", ["Lifetime", "Campaign total", "Monthly"])
def test_a_budget_that_is_not_daily_is_left_as_it_is(adpick, saved, kind):
    table = saved(with_column("Ad set budget type", "Daily", "Daily", kind))
    assert field(adpick.json("allocate", table), "proposed") == [120, 80, 100]
    table = saved(with_column("Budget type", "Daily", kind, kind))
    assert field(adpick.json("allocate", table), "proposed") == [100, 100, 100]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (with_column("Result type", "Leads", "", "Link clicks"), "line 4: Result type has"),
        (with_column("Currency code", "USD", "EUR", "USD"), "line 3: Currency code has"),
        (
            STRONG_AND_WEAK.replace("spend", "spend (USD)").replace("budget", "budget (JPY)"),
            "['JPY', 'USD']",
        ),
    ],
)
def test_figures_of_different_meanings_are_not_compared(adpick, saved, text, message):
    assert message in adpick.refusal("allocate", saved(text))


def test_a_platform_export_is_read_with_its_values_blanks_and_daily_totals(adpick, saved):
    table = saved(
        "Day,Ad name,Amount spent (EUR),Results,Website purchases conversion value\n"
        "2026-05-01,a,30,4,40\n2026-05-01,b,20,1,90\n2026-05-01,,50,5,130\n"
        "2026-05-02,a,31,,\n2026-05-02,b,22,2,200\n2026-05-02,,53,2,200\n"
    )
    allocation = adpick.json("allocate", table)
    assert field(allocation, "conversions") == [4, 3]
    assert field(allocation, "value") == [40, 290]


def test_flags_name_the_columns(adpick, saved):
    table = saved("Kampagne,Kosten,Käufe\na,10,4\nb,20,1\n")
    assert "--channel-column" in adpick.refusal("allocate", table)
    flags = "--channel-column=Kampagne", "--spend-column=Kosten", "--conversions-column=käufe"
    assert field(adpick.json("allocate", table, *flags), "spend") == [10, 20]


def test_budgets_frozen_by_the_least_move_say_so(adpick, saved):
    table = saved(HEADER + "small,1500,200,50,30,90000\nlarge,60000,200,2000,30,90000\n")
    assert all("--min-move" in r[-1] for r in field(adpick.json("allocate", table), "reasons"))
    assert field(adpick.json("allocate", table, "--min-move", 0), "proposed") == [60, 1990]


def test_names_are_not_formulas_in_the_csv(adpick, saved):
    table = saved(WORKED.replace("Meta", "=1+2").replace("LinkedIn", "\0@x"))
    rows = list(csv.DictReader(io.StringIO(adpick("allocate", table, "--csv").stdout)))
    assert [row["name"] for row in rows] == ["'@x", "Google Ads", "'=1+2"]
    assert float(rows[1]["spend"]) == 9000
