"""One installation of two server processes, whose parts go away in turn and come back."""

import contextlib
import signal
from types import SimpleNamespace

import httpx
import pytest
from playwright.sync_api import expect

from selector.local.adpick import Server, Worker
from selector.local.kafka import ApacheKafka
from selector.local.process import running
from selector.local.redis import RedisServer
from tests.api.dashboard.conftest import new_page, without_faults
from tests.api.dashboard.driving import (
    arm_row,
    button,
    card,
    change,
    confirm,
    create,
    effect,
    figure,
    publish,
    visit,
)
from tests.support.services import fresh_settings, require_apache_kafka
from tests.support.waiting import wait_for


@pytest.fixture(scope="module")
def own(browser, tmp_path_factory):
    require_apache_kafka()
    folder = tmp_path_factory.mktemp("outages")
    kafka = ApacheKafka(folder / "kafka")
    redis = RedisServer(folder / "redis", config={"appendonly": "yes"})
    settings = fresh_settings(kafka.bootstrap, redis.url)
    worker, server, second = (part(settings, folder) for part in (Worker, Server, Server))
    http = httpx.Client(base_url=server.url, timeout=60, trust_env=False)
    with running(kafka, redis), running(worker, server, second), http, new_page(browser) as page:
        page.goto(server.url)
        expect(page.get_by_role("heading", name="No experiments yet")).to_be_visible()
        parts = {"kafka": kafka, "redis": redis, "worker": worker, "server": server}
        yield SimpleNamespace(**parts, second=second, http=http, page=page)
        for part in parts.values():
            part.kill()


@pytest.fixture
def name(own):
    """An experiment with counts, open on the page."""
    name = create(own.http)
    publish(own.http, name, {"a": (20, 2), "b": (20, 4)})
    with without_faults(own.page) as page:
        visit(page, name)
        expect(figure(page, "Clicks")).to_have_text("6")
        expect(page.locator(".pulse")).to_have_text("Live")
        yield name


@contextlib.contextmanager
def frozen(process):
    process.signal(signal.SIGSTOP)
    try:
        yield
    finally:
        process.signal(signal.SIGCONT)


def says(page, label):
    expect(page.locator(".pulse")).to_have_text(label)
    expect(page.locator("main[data-stale]")).to_have_count(int(label != "Live"))


def test_a_frozen_worker_or_server_greys_the_figures(own, name):
    for process, label in ((own.worker, "Worker away"), (own.server, "Server away")):
        with frozen(process):
            says(own.page, label)
            expect(own.page.locator("#outage")).not_to_be_empty()
            expect(figure(own.page, "Clicks")).to_have_text("6")
        says(own.page, "Live")


def test_a_server_that_stops_answering_is_noticed_within_five_seconds(own, fresh_page):
    """The browser's clock is the test's, so that the load on the machine does not matter."""
    page, held = fresh_page, []
    page.clock.install(time=0)
    page.goto(own.server.url)
    says(page, "Live")
    page.clock.pause_at(3600)
    says(page, "Live")
    page.route("**/v1/**", lambda route: held.append(route))
    page.clock.run_for(5000)
    says(page, "Server away")


def test_a_control_reaches_every_server_and_a_lagging_one_cannot_take_it_back(own, name):
    page, reports = own.page, f"**/v1/experiments/{name}"
    stale = own.http.get(f"/v1/experiments/{name}").json()
    change(page, "Pin b")
    with httpx.Client(base_url=own.second.url, timeout=60, trust_env=False) as second:
        policy = f"/v1/experiments/{name}/definition"
        wait_for(lambda: second.get(policy).json().get("pinned") == "b")
        assert second.post("/v1/select", json={"experiment": name}).json()["probability"] == 1
    expect(arm_row(page, "b")).to_contain_text("pinned")
    page.route(reports, lambda route: route.fulfill(json=stale))
    for _ in range(2):
        page.wait_for_event("requestfinished", lambda request: request.url.endswith(name))
    assert "pinned" in arm_row(page, "b").inner_text()
    page.unroute_all(behavior="ignoreErrors")


def test_controls_work_without_redis_and_a_restart_keeps_the_data(own, name):
    page = own.page
    own.redis.stop()
    says(page, "Redis away")
    expect(page.locator("#outage")).to_contain_text("Select goes on from its last snapshot")
    change(page, "Disable a")
    expect(arm_row(page, "a")).to_contain_text("disabled")
    own.server.kill()
    says(page, "Server away")
    expect(page.locator("#outage")).to_contain_text("The figures are from")

    own.redis.start()
    own.server.start()
    says(page, "Live")
    expect(figure(page, "Clicks")).to_have_text("6")
    expect(card(page, "Changes")).to_contain_text("Disabled arm 'a'")


def test_an_experiment_that_is_gone_is_not_shown_as_live(own, name):
    own.http.post(f"/v1/experiments/{name}/archive").raise_for_status()
    own.http.delete(f"/v1/experiments/{name}").raise_for_status()
    says(own.page, "Not updating")
    expect(own.page.locator("#outage")).to_contain_text("no longer has this experiment")
    expect(own.page.get_by_role("group", name="Controls")).to_have_count(0)
    create(own.http, ["new"], name)
    says(own.page, "Live")
    expect(card(own.page, "Changes").locator("li")).to_have_count(1)


def test_without_kafka_a_change_says_so_and_can_be_tried_again(own, name):
    page = own.page
    with frozen(own.kafka):
        button(page, "Pause").click()
        expect(page.get_by_role("dialog").get_by_role("alert")).to_contain_text("Kafka")
        expect(button(page.get_by_role("dialog"), "Pause")).to_be_disabled()
        expect(page.locator("main[data-stale]")).to_have_count(1)
        expect(figure(page, "Clicks")).to_have_text("6")
    wait_for(lambda: own.http.post(f"/v1/experiments/{name}/pause?dry_run=true").is_success)
    button(page, "Try again").click()
    expect(effect(page)).to_contain_text("Paused")
    confirm(page, "Pause")
    expect(page.locator(".state")).to_have_text("Paused")
