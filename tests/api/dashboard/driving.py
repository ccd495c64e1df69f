"""Drives the dashboard as its user does, and the service as an ad server does."""

import time
import uuid
from urllib.parse import quote, urlencode

ADMIN_TOKEN, CLIENT_TOKEN = "for-changes", "for-looking"
PATIENCE_MS = 60_000
DESKTOP, PHONE = {"width": 1280, "height": 900}, {"width": 360, "height": 740}


def path(name):
    return f"/v1/experiments/{quote(name, safe='')}"


def create(http, arms=("a", "b", "c"), name=None, **options):
    name = name or f"e-{uuid.uuid4().hex[:8]}"
    http.put(path(name), json={"arms": list(arms), **options}).raise_for_status()
    return name


def definition(http, name):
    return http.get(f"{path(name)}/definition").raise_for_status().json()


def publish(http, name, counts, value=None, **fields):
    """`counts` gives each arm's impressions and clicks. Each impression has its own unit."""
    impressions, clicks = [], []
    fields = {"ts": time.time()} | fields  # Arms are compared only at the same time.
    for arm, (shown, clicked) in counts.items():
        ids = [f"{name} {arm} {shown} {fields} {n}" for n in range(shown)]
        impressions += [
            {"decision_id": each, "unit": each, "experiment": name, "arm": arm, **fields}
            for each in ids
        ]
        clicks += [
            {"decision_id": each, "value": value, "ts": fields["ts"]} for each in ids[:clicked]
        ]
    http.post("/v1/events", json={"impressions": impressions, "clicks": clicks}).raise_for_status()
    return [click["decision_id"] for click in clicks]


def visit(page, name):
    page.evaluate("hash => { location.hash = hash }", urlencode({"experiment": name}))
    page.get_by_role("heading", name=name, exact=True).wait_for()
    card(page, "Arms").wait_for()


def card(page, title):
    return page.get_by_role("region", name=title, exact=True)


def arm_row(page, arm):
    return card(page, "Arms").locator("tbody tr", has=page.get_by_text(arm, exact=True))


def figure(page, label):
    return page.locator(".figure", has=page.get_by_text(label, exact=True)).locator(".value")


def button(scope, label):
    return scope.get_by_role("button", name=label, exact=True)


def confirm(page, label):
    dialog = page.get_by_role("dialog")
    button(dialog, label).click()
    dialog.wait_for(state="detached")


def change(page, control, confirmation=None):
    button(page, control).click()
    confirm(page, confirmation or control.split()[0])


def effect(page):
    return page.get_by_role("dialog").get_by_role("region", name="What this will do")


def amend_report(page, name, amend):
    """Shows the page a real report with figures that would take days of traffic."""

    def amended(route):
        report = route.fetch().json()
        amend(report)
        route.fulfill(json=report)

    page.route(f"**{path(name)}", amended)


def give_token(page, token):
    dialog = page.get_by_role("dialog", name="Enter a token")
    dialog.get_by_label("Token").fill(token)
    button(dialog, "Use token").click()


def plotted(page, title):
    """The series that a card's chart has drawn, by name."""
    script = "charts => (charts[0]?.data ?? []).map(({name, x, y}) => [name, {x, y}])"
    return dict(card(page, title).locator(".chart").evaluate_all(script))
