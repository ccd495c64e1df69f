import time
from datetime import UTC, datetime

import pytest
from playwright.sync_api import expect

from tests.api.dashboard.driving import (
    amend_report,
    arm_row,
    button,
    card,
    change,
    confirm,
    create,
    definition,
    effect,
    figure,
    path,
    publish,
    visit,
)


def test_every_state_is_reached_from_the_page(page, http):
    name = create(http)
    visit(page, name)
    state = page.locator(".state")
    change(page, "Pause")
    expect(state).to_have_text("Paused")
    change(page, "Resume")
    expect(state).to_have_text("Measuring")

    button(page, "Stop").click()
    page.get_by_label("Winner").select_option("b")
    expect(effect(page)).to_contain_text("b33.3% → 100.0%")
    assert definition(http, name)["verdict"] is None
    confirm(page, "Stop and promote")
    expect(page.locator(".callout")).to_contain_text("b won. An operator chose it")
    change(page, "Resume", "Set the verdict aside")
    expect(state).to_have_text("Measuring")

    change(page, "Archive", "Archive for good")
    expect(state).to_have_text("Archived")
    expect(page.locator("main button")).to_have_text(["Delete"])
    change(page, "Delete", "Delete for good")
    expect(page.get_by_role("heading", level=1)).to_have_text("Experiments")
    assert http.post(f"{path(name)}/archive").status_code == 404


def test_arms_are_controlled_by_keyboard_and_enter_twice_changes_nothing(page, http):
    name = create(http, ["a", "b"])
    visit(page, name)
    button(page, "Pin b").press("Enter")
    expect(button(page, "Cancel")).to_be_focused()
    page.keyboard.press("Enter")
    expect(button(page, "Pin b")).to_be_focused()
    assert definition(http, name)["revision"] == 1

    page.keyboard.press("Enter")
    expect(effect(page)).to_contain_text("Pinned arm 'b'")
    for key in ("Tab", "Enter"):
        page.keyboard.press(key)
    expect(button(page, "Unpin b")).to_be_focused()

    change(page, "Disable b")
    expect(arm_row(page, "b")).to_contain_text("disabled")
    button(page, "Disable a").click()
    expect(page.get_by_role("dialog")).to_contain_text("last live arm")
    expect(button(page.get_by_role("dialog"), "Disable")).to_be_disabled()
    page.keyboard.press("Escape")
    change(page, "Enable b")
    expect(button(page, "Disable b")).to_be_focused()


def test_two_operators_never_undo_each_other_unseen(page, other_page, http):
    name = create(http)
    visit(page, name)
    visit(other_page, name)
    button(page, "Stop").click()
    expect(effect(page)).to_contain_text("the winner is 'a'")
    button(other_page, "Pin c").click()
    other_page.get_by_label("Reason").fill("a is broken ✗")
    confirm(other_page, "Pin")

    button(page, "Stop and promote").click()
    conflict = page.locator(".conflict")
    expect(conflict).to_contain_text("Pinned arm 'c'")
    expect(conflict).to_contain_text("a is broken ✗")
    expect(effect(page)).to_contain_text("Unpinned arm 'c'")
    assert definition(http, name)["pinned"] == "c"
    confirm(page, "Stop and promote")
    expect(other_page.locator(".state")).to_have_text("Stopped")


@pytest.mark.parametrize(
    "control", ["Pause", "Pin b", "Unpin a", "Disable b", "Retire b", "Exclude", "Count again"]
)
def test_a_control_applies_only_to_the_revision_that_it_showed(page, http, control):
    name, now = create(http), time.time()
    http.post(f"{path(name)}/pin", json={"arm": "a"}).raise_for_status()
    http.post(f"{path(name)}/exclude", json={"from": now - 9, "to": now}).raise_for_status()
    visit(page, name)
    button(page, control).click()
    effect(page).wait_for()
    revision = http.post(f"{path(name)}/disable", json={"arm": "c"}).json()["revision"]
    page.get_by_role("dialog").get_by_role("button").last.click()
    expect(page.locator(".conflict")).to_contain_text("Disabled arm 'c'")
    assert http.get(f"{path(name)}/history").json()["history"][-1]["revision"] == revision


def test_a_double_click_is_one_action_and_a_sent_change_cannot_be_cancelled(page, http):
    name, held = create(http), []
    visit(page, name)
    button(page, "Pause").dblclick(delay=200)
    expect(page.get_by_role("dialog")).to_have_count(1)
    page.route(f"**{path(name)}/pause", lambda route: held.append(route))
    button(page.get_by_role("dialog"), "Pause").dblclick()
    expect(button(page, "Cancel")).to_be_disabled()
    for _ in range(2):
        page.keyboard.press("Escape")
    expect(page.get_by_role("dialog")).to_be_visible()
    [request] = held
    request.continue_()
    expect(page.locator(".state")).to_have_text("Paused")
    assert definition(http, name)["revision"] == 2


def test_the_page_says_what_is_in_force_when_controls_combine(page, http):
    name = create(http)
    http.post(f"{path(name)}/stop", json={"winner": "b"}).raise_for_status()
    visit(page, name)
    change(page, "Disable b")
    expect(page.locator(".callout")).to_contain_text("b won, but is disabled.")
    expect(page.locator(".callout")).to_contain_text("Traffic now: a 100.0%, c none.")
    change(page, "Pin c")
    expect(page.get_by_text("Pinned to c.", exact=True)).to_be_visible()
    button(page, "Resume").click()
    expect(effect(page)).to_contain_text("All traffic goes to 'c' until it is unpinned.")


def test_a_waiting_verdict_is_promoted_with_the_certainty_that_decided_it(page, http):
    name = create(http, ["a", "b"], on_verdict="alert", min_duration_s=0, click_window_s=5)
    publish(http, name, {"a": (2000, 100), "b": (2000, 700)}, ts=time.time() - 30)
    visit(page, name)
    controls = page.get_by_role("group", name="Controls").get_by_role("button")
    expect(controls.first).to_have_text("Promote")
    change(page, "Promote")
    expect(page.locator(".callout").first).to_contain_text(
        "it was >99.9% likely to be best, on 4,000 impressions"
    )
    verdict = definition(http, name)["verdict"]
    assert (verdict["winner"], verdict["reason"], verdict["promoted"]) == ("b", "pbest", True)


def test_a_warnings_span_is_excluded_in_one_zone_and_only_it_comes_back(page, http):
    name, start = create(http), int(time.time()) // 8 * 8 - 16
    publish(http, name, {"a": (20, 3)}, ts=start + 1)
    publish(http, name, {"a": (7, 0)}, ts=start + 9)
    surge = {"kind": "click_surge", "message": "A bot?", "span": [start, start + 8]}
    amend_report(page, name, lambda report: report.update(warnings=[surge]))
    visit(page, name)
    expect(figure(page, "Impressions")).to_have_text("27")
    button(page, "Exclude this span").click()
    utc = f"{datetime.fromtimestamp(start, UTC):%Y-%m-%d %H:%M:%S}"
    expect(page.get_by_label("From (UTC)")).to_have_value(utc)
    expect(effect(page)).to_contain_text("20 impressions and 3 clicks")
    confirm(page, "Exclude")
    neighbour = {"from": start + 8, "to": start + 16}
    http.post(f"{path(name)}/exclude", json=neighbour).raise_for_status()
    expect(figure(page, "Impressions")).to_have_text("0")

    button(card(page, "Excluded").locator("li", has_text=f"{utc} to"), "Count again").click()
    expect(effect(page)).to_contain_text("20 impressions and 3 clicks")
    confirm(page, "Count again")
    expect(figure(page, "Impressions")).to_have_text("20")


def test_times_mean_the_same_across_a_change_of_daylight_saving(other_page, http):
    """New York has no 02:30 on this day, and the span is far enough ahead to be queried."""
    page, name = other_page, create(http)
    visit(page, name)
    button(page, "Exclude").click()
    page.get_by_label("From (UTC)").fill("2077-03-14 2:30")
    page.get_by_label("To (UTC)").fill("2077-02-30 10:00")
    expect(page.get_by_label("To (UTC)")).to_have_accessible_description(
        "Give a time such as 2027-03-14 09:30."
    )
    page.get_by_label("To (UTC)").fill("2077-03-14T03:30:00-04:00")
    expect(effect(page)).to_contain_text("future")
    confirm(page, "Exclude")
    expect(card(page, "Excluded")).to_contain_text("2077-03-14 02:30:00 to 2077-03-14 07:30:00 UTC")
    start = datetime(2077, 3, 14, 2, 30, tzinfo=UTC).timestamp()
    assert definition(http, name)["exclusions"] == [{"start": start, "end": start + 5 * 3600}]


def test_the_whole_history_can_be_read(page, http):
    name = create(http)
    for turn in range(60):
        http.post(f"{path(name)}/pin", json={"arm": "ab"[turn % 2]}).raise_for_status()
    visit(page, name)
    for shown in (6, 56):
        expect(card(page, "Changes")).to_contain_text(f"The last {shown} of 61")
        button(page, "Show older").click()
    numbers = card(page, "Changes").locator(".mark")
    expect(numbers).to_have_text([str(revision) for revision in range(61, 0, -1)])
