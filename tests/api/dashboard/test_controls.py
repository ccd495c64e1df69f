import time
from datetime import datetime
from zoneinfo import ZoneInfo

from playwright.sync_api import expect

from tests.api.dashboard.driving import (
    ADMIN_TOKEN,
    CLIENT_TOKEN,
    arm_row,
    button,
    card,
    confirm,
    create,
    definition,
    figure,
    give_token,
    path,
    publish,
    visit,
)


def test_pause_stop_resume_and_archive_reach_the_service(page, http):
    name = create(http)
    visit(page, name)
    state = page.locator(".state")
    button(page, "Pause").click()
    expect(state).to_have_text("Paused")
    button(page, "Resume").click()
    expect(state).to_have_text("Measuring")

    button(page, "Stop…").click()
    page.get_by_label("Winner").select_option("b")
    confirm(page, "Stop and promote")
    expect(page.locator(".callout")).to_have_text("b won. An operator chose it.")
    button(page, "Resume…").click()
    confirm(page, "Set the verdict aside")
    expect(state).to_have_text("Measuring")

    button(page, "Archive…").click()
    confirm(page, "Archive for good")
    expect(state).to_have_text("Archived")
    expect(page.locator("main button")).to_have_count(0)
    assert definition(http, name)["archived"]


def test_arms_are_controlled_by_keyboard_and_enter_twice_changes_nothing(page, http):
    name = create(http, ["a", "b"])
    visit(page, name)
    button(page, "Pin b").press("Enter")
    expect(button(page, "Cancel")).to_be_focused()
    page.keyboard.press("Enter")
    expect(button(page, "Pin b")).to_be_focused()
    assert definition(http, name)["revision"] == 1

    for key in ("Enter", "Tab", "Enter"):
        page.keyboard.press(key)
    expect(button(page, "Unpin b")).to_be_focused()
    assert definition(http, name)["pinned"] == "b"
    page.keyboard.press("Enter")
    expect(button(page, "Pin b")).to_be_focused()

    for key in ("Tab", "Enter", "Tab", "Enter"):
        page.keyboard.press(key)
    expect(arm_row(page, "b")).to_contain_text("disabled")
    button(page, "Disable a").click()
    button(page.get_by_role("dialog"), "Disable").click()
    expect(page.get_by_role("dialog")).to_contain_text("last live arm")
    page.keyboard.press("Escape")
    button(page, "Enable b").click()
    expect(button(page, "Disable b")).to_be_focused()
    assert not any(arm["disabled"] for arm in definition(http, name)["arms"])


def test_a_span_is_excluded_in_the_browsers_time_zone_and_counted_again(page, http):
    name, now = create(http), time.time()
    publish(http, name, {"a": (20, 0)}, ts=now)
    visit(page, name)
    expect(figure(page, "Impressions")).to_have_text("20")
    button(page, "Exclude…").click()
    for label, moment in (("From", now - 120), ("To", now + 120)):
        local = datetime.fromtimestamp(moment, ZoneInfo("Asia/Kolkata"))
        page.get_by_label(label, exact=True).fill(f"{local:%Y-%m-%dT%H:%M}")
    confirm(page, "Exclude")
    expect(figure(page, "Impressions")).to_have_text("0")
    button(card(page, "Excluded"), "Count again…").click()
    confirm(page, "Count again")
    expect(figure(page, "Impressions")).to_have_text("20")


def test_a_half_filled_form_outlasts_updates_and_never_replaces_an_experiment(page, http):
    page.evaluate("location.hash = ''")
    button(page, "New experiment").click()
    dialog = page.get_by_role("dialog")
    dialog.get_by_label("Name", exact=True).fill("taken")
    dialog.get_by_label("Arms").fill("x\n\n y")
    create(http, name="taken")
    expect(page.locator(".experiments")).to_contain_text("taken")
    expect(dialog.get_by_label("Arms")).to_be_focused()

    button(dialog, "Create").click()
    expect(dialog.get_by_role("alert")).to_have_text("An experiment has that name already.")
    assert definition(http, "taken")["revision"] == 1

    dialog.get_by_label("Name", exact=True).fill("free")
    dialog.get_by_text("Options").click()
    dialog.get_by_label("Click window").fill("60")
    dialog.get_by_label("Stop at pbest").clear()
    confirm(page, "Create")
    expect(card(page, "Arms").locator("bdi")).to_have_text(["x", "y"])
    options = definition(http, "free")["options"]
    assert (options["click_window_s"], options["stop_threshold"]) == (60, None)


def test_an_update_leaves_focus_and_typing_alone(page, http):
    name = create(http, [f"arm-{n}" for n in range(12)])
    visit(page, name)
    search = page.get_by_label("Find an arm")
    search.fill("arm-")
    http.post(f"{path(name)}/pin", json={"arm": "arm-11"}).raise_for_status()
    expect(page.get_by_text("Pinned to arm-11.", exact=True)).to_be_visible()
    page.keyboard.type("11")
    expect(search).to_have_value("arm-11")
    expect(card(page, "Arms").locator("bdi")).to_have_text(["arm-11"])


def test_the_client_token_looks_and_only_the_admin_token_changes(fresh_page, stack, http):
    page, name = fresh_page, create(http)
    page.goto(f"{stack.settings.url}/#experiment={name}")
    button(page, "Enter a token").click()
    give_token(page, "wrong")
    expect(page.get_by_role("heading", name="That token was refused")).to_be_visible()
    button(page, "Enter a token").click()
    give_token(page, CLIENT_TOKEN)

    button(page, "Pause").click()
    expect(page.get_by_role("dialog")).to_contain_text("This needs the admin token")
    assert definition(http, name)["paused_shares"] is None
    give_token(page, ADMIN_TOKEN)
    expect(page.locator(".state")).to_have_text("Paused")
    assert ADMIN_TOKEN not in page.content() + page.url + stack.server.output()

    button(page, "Forget token").click()
    expect(page.get_by_role("heading", name="This server needs a token")).to_be_visible()
