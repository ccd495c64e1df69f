import re
import time

import numpy as np
from playwright.sync_api import expect
from scipy import stats

from selector.local.demo.ad_server import SPECS, VISITOR_EXPERIMENT
from tests.api.dashboard.driving import (
    PHONE,
    amend_report,
    arm_row,
    button,
    card,
    confirm,
    create,
    definition,
    figure,
    path,
    plotted,
    publish,
    visit,
)
from tests.support.waiting import wait_for

HOSTILE_ARMS = ["<img src=x onerror=alert(1)>", "<a href=x>&lt;%{y}$x$</a>", "__proto__"]


def mean_of(curve):
    return np.average(curve["x"], weights=curve["y"])


def drawn(page, report, arm):
    """The arm's posterior in `report`, and its curve once the chart shows that posterior."""
    posterior = next(each["posterior"] for each in report["arms"] if each["name"] == arm)

    def current():
        curve = plotted(page, "Posteriors").get(arm)
        return curve and abs(mean_of(curve) - posterior["mean"]) < posterior["sd"] / 100 and curve

    return posterior, wait_for(current)


def test_an_experiment_fills_in_live_from_no_data(page, http):
    name = create(http, ["a", "b"], practical_difference=0.005)
    visit(page, name)
    expect(card(page, "Posteriors")).to_contain_text("No impressions yet")
    expect(page.get_by_text("Forced measurement")).to_contain_text("0 of 400 impressions, 2 arms")

    publish(http, name, {"a": (150, 15), "b": (1000, 250)}, probability=0.5)
    expect(figure(page, "Clicks")).to_have_text("265")
    expect(figure(page, "Impressions")).to_have_text("1,150")
    report = http.get(path(name)).json()
    expect(page.get_by_role("progressbar")).to_have_attribute("value", "350")
    expect(page.locator(".callout").last).to_contain_text(report["why_not_stopped"])
    expect(figure(page, "Clicks gained")).to_have_text("0")  # It was an even split.
    low, high = report["arms"][1]["interval"]
    expect(arm_row(page, "b")).to_contain_text(f"25.0%{low:.1%} to {high:.1%}")

    posterior, curve = drawn(page, report, "a")
    exact = stats.beta.pdf(curve["x"], posterior["alpha"], posterior["beta"])
    np.testing.assert_allclose(curve["y"], exact, rtol=1e-3)
    wait_for(lambda: plotted(page, "Chance of being best").get("b", {"y": [0]})["y"][-1] > 0.99)
    shares = [series["y"] for series in plotted(page, "Traffic").values()]
    np.testing.assert_allclose(np.sum(shares, axis=0), 1)
    rates = wait_for(lambda: plotted(page, "Rates over time"))
    assert {arm: series["y"] for arm, series in rates.items()} == {"a": [0.1], "b": [0.25]}

    page.evaluate("hash => { location.hash = hash }", f"q={name}")
    row = page.get_by_role("row").filter(has_text=name)
    expect(row).to_contain_text("b >99.9%")
    expect(row.locator(".number")).to_have_text(["1,150", "265", "0 clicks"])


def test_names_are_text_in_tables_charts_and_dialogs(page, http):
    name = create(http, HOSTILE_ARMS, name="<img src=x onerror=alert(2)> #?&%41+é")
    publish(http, name, dict.fromkeys(HOSTILE_ARMS, (50, 5)))
    page.evaluate("location.hash = 'q=onerror'")
    page.get_by_role("link", name=name).click()
    expect(page.get_by_role("heading", level=1)).to_have_text(name)
    expect(card(page, "Arms").locator("bdi")).to_have_text(HOSTILE_ARMS)

    chart = card(page, "Traffic").locator(".js-plotly-plot")

    def hover_labels():
        chart.hover(force=True)
        return sorted(chart.locator(".legendtext").all_text_contents())

    labels = wait_for(hover_labels)
    assert [label.rpartition(" : ")[0] for label in labels] == sorted(HOSTILE_ARMS)

    button(page, f"Pin {HOSTILE_ARMS[0]}").click()
    expect(page.get_by_role("dialog")).to_contain_text(f"Pin {HOSTILE_ARMS[0]}?")
    page.get_by_label("Reason").fill(HOSTILE_ARMS[1])
    confirm(page, "Pin")
    expect(card(page, "Changes").locator("q")).to_have_text(HOSTILE_ARMS[1])
    expect(card(page, "Rates over time").locator(".annotation-text")).to_have_text("2")
    assert definition(http, name)["pinned"] == HOSTILE_ARMS[0]
    assert page.locator("img[onerror], .chart a").count() == 0


def test_a_hundred_arms_show_their_leaders_and_fit_a_phone(page, http):
    arms = [f"model-{n:02}" for n in range(99)] + ["unbroken" * 25]
    name = create(http, arms)
    publish(http, name, dict.fromkeys(arms, (20, 1)) | {"model-77": (20, 19), arms[-1]: (20, 12)})
    page.mouse.move(0, 0)
    visit(page, name)
    expect(figure(page, "Clicks")).to_have_text("129")
    expect(figure(page, "Impressions")).to_have_text("2,000")
    names = card(page, "Arms").locator("bdi")
    expect(names.first).to_have_text("model-77")
    expect(names).to_have_count(10)
    wait_for(lambda: {"model-77", "94 others together"} < set(plotted(page, "Traffic")))

    button(page, "Show 90 more").click()
    expect(names).to_have_count(100)
    page.set_viewport_size(PHONE)
    wait_for(lambda: page.evaluate("document.documentElement.scrollWidth") == PHONE["width"])
    page.get_by_label("Find an arm").fill(" ÉL-42 ")
    expect(names).to_have_text(["model-42"])


def test_value_holdout_and_segments_show_where_there_are_any(page, http):
    device = {"name": "device", "categories": ["phone", "desktop", "tv"]}
    options = {"reward": "value", "control": "a", "holdout": 0.3, "features": [device]}
    name = create(http, ["a", "b"], name="value", **options)
    publish(http, name, {"a": (300, 30), "b": (300, 150)}, 2, context={"device": "phone"})
    publish(http, name, {"a": (300, 200), "b": (300, 10)}, 2, context={"device": "desktop"})

    def counted():
        report = http.get(path(name)).json()
        parts = (report, report["holdout"] or {"impressions": 0, "clicks": 0})
        return sum(part["impressions"] + part["clicks"] for part in parts) == 1590 and report

    report = wait_for(counted)
    visit(page, name)
    expect(card(page, "Segments").locator("[data-label='Best arm']")).to_have_text(
        ["b", "a", "Not seen yet"]
    )
    expect(card(page, "Arms")).to_contain_text("Value per impression")
    expect(figure(page, "Value")).to_have_text(str(2 * report["clicks"]))
    shown = figure(page, "Lift over holdout").inner_text().replace("−", "-").rstrip("%")
    assert float(shown) == round(100 * report["holdout"]["lift"], 1)
    posterior, curve = drawn(page, report, "b")
    exact = stats.norm.pdf(curve["x"], posterior["mean"], posterior["sd"])
    np.testing.assert_allclose(curve["y"], exact, rtol=1e-3)


def test_outcomes_show_with_their_intervals_and_a_breached_guardrail(page, http):
    outcomes = [{"name": "purchase", "after": "click"}, {"name": "hide"}]
    guardrails = [{"outcome": "hide", "max_lift": 0.2}]
    options = {"control": "a", "outcomes": outcomes, "guardrails": guardrails, "click_window_s": 5}
    name, ts = create(http, ["a", "b"], **options), time.time() - 30
    clicked = publish(http, name, {"a": (900, 90), "b": (500, 90)}, ts=ts)
    publish(http, name, {"a": (100, 0), "b": (500, 0)}, ts=ts, outcomes={"hide": 1})
    sale = {"decision_id": clicked[0], "outcome": "purchase", "value": 80}
    http.post("/v1/events", json={"outcomes": [sale]}).raise_for_status()
    visit(page, name)
    sales = page.get_by_role("table", name="purchase").locator("tbody tr").first
    expect(sales.locator("[data-label=Total]")).to_have_text("80")
    expect(sales.locator("[data-label='Still to come']")).to_contain_text("%")
    expect(sales.locator(".interval")).to_contain_text(" to ")
    expect(page.get_by_role("table", name="hide at most +20%")).to_contain_text("Breached")
    expect(page.get_by_text("Guardrail breached.", exact=True)).to_be_visible()
    page.get_by_label("Outcome", exact=True).select_option("hide")
    wait_for(lambda: plotted(page, "Rates over time").get("b", {}).get("y") == [0.5])


def test_huge_totals_long_names_and_wild_lifts_stay_readable(page, http):
    arms = [f"ranker-with-a-very-long-common-prefix-2027-v{n}" for n in (1, 2)]
    name = create(http, arms, control=arms[0], holdout=0.1)
    publish(http, name, dict.fromkeys(arms, (30, 3)))

    def amend(report):
        report["impressions"], report["days_to_verdict"] = 4_140_000_000, 12
        report["lift"] = {"arm": arms[1], "over": arms[0], "estimate": 3, "interval": [-10.8, 17]}
        report["holdout"] |= {"impressions": 5000, "clicks": 50, "ctr": 0.01}
        report["reopened"] = {"at": 1_800_000_000, "cause": "It was overtaken.", "winner": "x"}

    amend_report(page, name, amend)
    visit(page, name)
    expect(figure(page, "Impressions")).to_have_text("4.14B")
    expect(figure(page, "Lift")).to_have_text("Too early to say")
    expect(page.get_by_text("verdict in about 12 days")).to_be_visible()
    expect(page.get_by_text("Held out: 5,000 impressions, 50 clicks, 1.00% CTR")).to_be_visible()
    expect(page.get_by_text("Reopened at 2027-01-15 08:00:00 UTC.", exact=True)).to_be_visible()
    labels = wait_for(lambda: plotted(page, "Traffic"))
    assert [label.replace("<br>", "") for label in labels] == arms
    clipped = "all => all.filter(each => each.scrollWidth > each.clientWidth + 1).length"
    assert page.locator(".value, .legend li").evaluate_all(clipped) == 0


def test_each_answer_of_a_quick_visitor_moves_the_estimate_its_own_way(page, http):
    create(http, name=VISITOR_EXPERIMENT, **SPECS[VISITOR_EXPERIMENT])
    visit(page, VISITOR_EXPERIMENT)
    panel = card(page, "Be the visitor")
    for answer, direction in (("Click it", 1), ("Pass", -1), ("Pass", -1), ("Click it", 1)):
        button(panel, "Show me an ad").dblclick(delay=100)
        arm = panel.locator(".ad bdi").inner_text()
        button(panel, answer).click()
        expect(panel).to_contain_text("Its estimated CTR went from")
        before, after = map(float, re.findall(r"([\d.]+)%", panel.locator(".slot").inner_text()))
        assert (after - before) * direction > 0
    report = http.get(path(VISITOR_EXPERIMENT)).json()
    _, curve = drawn(page, report, arm)
    assert mean_of(curve) > mean_of(plotted(page, "Posteriors")["before"])
    assert (report["impressions"], report["clicks"]) == (4, 2)


def test_the_charts_follow_the_system_into_the_dark(page, http):
    name = create(http)
    publish(http, name, {"a": (10, 1)})
    visit(page, name)
    tick = card(page, "Posteriors").locator(".xtick text").first
    expect(tick).to_have_css("fill", "rgb(93, 102, 120)")
    page.emulate_media(color_scheme="dark")
    expect(tick).to_have_css("fill", "rgb(154, 163, 182)")
    page.emulate_media(color_scheme="light")
