import time

import pytest
from playwright.sync_api import expect

from tests.api.dashboard.driving import card, create, path, publish


@pytest.fixture
def names(page):
    return page.locator(".experiments tbody th a")


def test_what_needs_an_operator_leads_the_list_with_its_kind(page, http, names):
    create(http, name="need-0-calm")
    skewed = create(http, ["a", "b"], "need-y-skewed", click_window_s=5)
    options = {"on_verdict": "alert", "min_duration_s": 0, "click_window_s": 5}
    decided = create(http, ["a", "b"], "need-z-decided", **options)
    publish(http, skewed, {"a": (1500, 0), "b": (300, 0)}, probability=0.5, ts=time.time() - 60)
    publish(http, decided, {"a": (2000, 100), "b": (2000, 700)}, ts=time.time() - 30)
    page.evaluate("location.hash = 'q=need-'")
    expect(names).to_have_text([skewed, decided, "need-0-calm"])
    expect(page.get_by_role("row").filter(has_text=skewed)).to_contain_text("Traffic mismatch")

    card(page, "Needs you").get_by_role("link", name="1 Verdict waits").click()
    expect(names).to_have_text([decided])
    expect(page.get_by_label("Find an experiment")).to_have_value("")
    http.post(f"{path(decided)}/archive").raise_for_status()
    expect(page.get_by_text("No experiment matches.")).to_be_visible()


def test_the_server_pages_and_searches_and_back_keeps_the_place(page, http, names):
    for name in (*(f"paged-{n:03}" for n in range(45)), "İstanbul", "Cafe\u0301"):
        create(http, name=name)
    page.evaluate("location.hash = ''")
    search = page.get_by_label("Find an experiment")
    for typed, found in (("041 ", "paged-041"), ("istanbul", "İstanbul"), ("Café", "Cafe\u0301")):
        search.fill(typed)
        expect(names.filter(has_not_text="e-")).to_have_text([found])

    search.fill("paged")
    expect(names).to_have_count(25)
    page.get_by_role("link", name="Next").click()
    expect(page.locator(".pager")).to_contain_text("26 to 45 of 45 experiments")
    for back in (page.go_back, page.get_by_role("link", name="Experiments").click):
        names.last.click()
        card(page, "Arms").wait_for()
        back()
        expect(names.last).to_have_text("paged-044")
        expect(names.last).to_be_in_viewport()
        expect(search).to_have_value("paged")
    page.get_by_role("link", name="Previous").click()
    expect(names.first).to_have_text("paged-000")


def test_a_poll_of_the_list_is_small_however_wide_the_experiments(page, http, names):
    for n in range(26):
        create(http, [f"model-{arm}" for arm in range(300)], f"wide-{n:02}")
    page.evaluate("location.hash = 'q=wide-'")
    expect(names).to_have_count(25)
    poll = page.wait_for_event("requestfinished", lambda request: "q=wide-" in request.url)
    assert len(poll.response().body()) < 50_000
