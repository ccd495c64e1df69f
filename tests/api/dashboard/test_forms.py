import pytest
from playwright.sync_api import expect

from tests.api.dashboard.driving import (
    arm_row,
    button,
    card,
    change,
    confirm,
    create,
    definition,
    effect,
    path,
    visit,
)


def test_a_new_experiment_takes_what_people_type_and_never_replaces_one(page, http):
    page.evaluate("location.hash = 'q=taken'")
    button(page, "New experiment").click()
    dialog = page.get_by_role("dialog")
    name = dialog.get_by_label("Name", exact=True)
    name.fill("taken")
    dialog.get_by_label("Arms", exact=True).fill("x, y\n\n z")
    create(http, name="taken")
    expect(page.locator(".experiments")).to_contain_text("taken")
    expect(dialog.get_by_label("Arms", exact=True)).to_be_focused()
    button(dialog, "Create").click()
    expect(name).to_have_accessible_description("An experiment has that name already.")
    assert definition(http, "taken")["revision"] == 1

    name.fill("free")
    dialog.get_by_text("Options").click()
    typed = {
        "Click window": "2 minutes",
        "Stop at pbest": "99%",
        "Control arm": "x",
        "Holdout": "150",
        "Outcomes": "purchase after click within 7 d\nhide",
        "Guardrails": "hide at most +20%",
    }
    for label, text in typed.items():
        dialog.get_by_label(label).fill(text)
    dialog.get_by_text("Options").click()
    button(dialog, "Create").click()
    holdout = dialog.get_by_label("Holdout")
    expect(holdout).to_be_focused()
    expect(holdout).to_have_accessible_description("Give a percentage from 0 to 99.9.")
    holdout.fill("2,5")
    confirm(page, "Create")
    expect(card(page, "Arms").locator("bdi")).to_have_text(["x", "y", "z"])
    expected = {
        "click_window_s": 120,
        "stop_threshold": 0.99,
        "holdout": 0.025,
        "outcomes": [
            {"name": "purchase", "after": "click", "window_s": 604_800},
            {"name": "hide", "after": "impression", "window_s": None},
        ],
        "guardrails": [{"outcome": "hide", "min_lift": None, "max_lift": 0.2}],
    }
    options = definition(http, "free")["options"]
    assert {option: options[option] for option in expected} == expected


def test_arms_are_added_and_retired_and_only_the_edited_options_change(page, http):
    name = create(http, [{"name": "a", "payload": {"model": 1}}, "b"], sticky=True)
    visit(page, name)
    button(page, "Add arms").click()
    page.get_by_label("Names").fill("c, d")
    page.get_by_label("Ramp up over").fill("1h")
    expect(effect(page)).to_contain_text("Added arm 'd'")
    confirm(page, "Add")
    change(page, "Retire b")
    expect(arm_row(page, "b")).to_contain_text("retired")

    button(page, "Options").click()
    http.patch(path(name), json={"options": {"watch": 0.02}}).raise_for_status()
    page.get_by_label("Shortest run").fill("99999 d")
    expect(page.get_by_label("Shortest run")).to_have_attribute("aria-invalid", "true")
    page.get_by_label("Shortest run").fill("12 h")
    page.get_by_label("Stop at pbest").clear()
    expect(effect(page)).to_contain_text("from 0.95 to null")
    confirm(page, "Save")
    expect(card(page, "Changes")).to_contain_text("43200")
    now = definition(http, name)
    kept = [now["options"][each] for each in ("stop_threshold", "watch", "sticky")]
    assert kept == [None, 0.02, True]
    assert [(arm["name"], arm["payload"], arm["ramp_s"]) for arm in now["arms"]] == [
        ("a", {"model": 1}, 0),
        ("b", None, 0),
        ("c", None, 3600),
        ("d", None, 3600),
    ]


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


@pytest.mark.parametrize(
    ("reader", "readings"),
    [
        ("number", {"1,800": 1800, "0,125": 0.125, "−5": -5, "1e3": 1000, "0x10": None, "": None}),
        ("seconds", {"90": 90, "90 s": 90, "1.5h": 5400, "2 Days": 172_800, "5 ms": None}),
        ("names", {'a, b\n"c, d",': ["a", "b", "c, d"], " , ": None}),
        ("epochS", {"1970-01-02": 86_400, "1970-01-01 00:01:05 UTC": 65, "02/01/1970": None}),
    ],
)
def test_typed_text_is_read_rightly_or_refused(page, reader, readings):
    script = """async ([reader, texts]) => {
      const read = (await import("./assets/parse.js"))[reader];
      return texts.map((text) => { try { return read(text); } catch { return null; } });
    }"""
    assert page.evaluate(script, [reader, list(readings)]) == list(readings.values())
