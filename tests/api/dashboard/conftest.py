import contextlib

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.api.dashboard.driving import ADMIN_TOKEN, CLIENT_TOKEN, DESKTOP, PATIENCE_MS
from tests.support.programs import program
from tests.support.services import fresh_settings
from tests.support.stack import running_stack

expect.set_options(timeout=PATIENCE_MS)

NAMED_TOKENS = """
[tokens.maria]
token = "marias-own"
role = "operator"
experiments = "retail-*"
"""

OFFLINE = [
    f"--disable-{feature}"
    for feature in ("gpu", "quic", "background-networking", "component-update", "sync")
]


@pytest.fixture(scope="package")
def stack(kafka, redis_url, tmp_path_factory):
    folder = tmp_path_factory.mktemp("dashboard")
    (folder / "tokens.toml").write_text(NAMED_TOKENS)
    tokens = {"admin_token": ADMIN_TOKEN, "client_token": CLIENT_TOKEN}
    settings = fresh_settings(kafka, redis_url, tokens_file=folder / "tokens.toml", **tokens)
    with running_stack(settings, folder) as stack:
        stack.http.headers["authorization"] = f"Bearer {ADMIN_TOKEN}"
        yield stack


@pytest.fixture
def http(stack):
    return stack.http


# Not for the session: while Playwright is open, its event loop keeps async tests from running.
@pytest.fixture(scope="package")
def browser():
    chromium = program("chromium")
    with (
        sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=chromium, args=OFFLINE) as browser,
    ):
        yield browser


def new_page(browser, zone="Asia/Kolkata", token=None):
    page = browser.new_page(viewport=DESKTOP, timezone_id=zone, reduced_motion="reduce")
    page.set_default_timeout(PATIENCE_MS)
    if token:
        page.add_init_script(f"sessionStorage.setItem('adpick-token', '{token}')")
    return page


@contextlib.contextmanager
def without_faults(page):
    """Fails on an exception in the page, and on anything that its security policy refused."""
    faults = []

    def raised(error):
        faults.append(error.stack or error.message)

    def logged(message):
        if message.type == "error" and not message.text.startswith("Failed to load resource"):
            faults.append(message.text)

    page.on("pageerror", raised)
    page.on("console", logged)
    yield page
    page.remove_listener("pageerror", raised)
    page.remove_listener("console", logged)
    assert faults == []


@pytest.fixture(scope="package")
def admin_page(browser, stack):
    """One tab for most tests, because loading plotly.js costs more than any of them."""
    with new_page(browser, token=ADMIN_TOKEN) as page:
        with without_faults(page):
            page.goto(stack.settings.url)
        yield page


@pytest.fixture
def page(admin_page):
    with without_faults(admin_page):
        yield admin_page
    admin_page.unroute_all(behavior="ignoreErrors")
    admin_page.evaluate("document.querySelectorAll('dialog').forEach(each => each.close())")
    admin_page.set_viewport_size(DESKTOP)


@pytest.fixture
def fresh_page(browser):
    with new_page(browser) as page, without_faults(page):
        yield page


@pytest.fixture
def other_page(browser, stack):
    """A second operator, in a zone with daylight saving."""
    with new_page(browser, "America/New_York", ADMIN_TOKEN) as page, without_faults(page):
        page.goto(stack.settings.url)
        yield page
