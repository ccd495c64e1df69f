from playwright.sync_api import expect

from selector.local.adpick import Server
from selector.local.redis import RedisServer
from tests.api.dashboard.driving import arm_row, button, card, confirm
from tests.support.services import fresh_settings


def test_a_new_installation_says_what_is_missing_and_what_is_away(fresh_page, kafka, tmp_path):
    page = fresh_page
    pulse, outage = page.locator(".pulse"), page.locator("#outage")
    redis = RedisServer(tmp_path / "redis", config={"appendonly": "yes"})
    with redis, Server(fresh_settings(kafka, redis.url), tmp_path) as server:
        page.goto(server.url)
        expect(page.get_by_role("heading", name="No experiments yet")).to_be_visible()
        expect(pulse).to_have_text("Waiting for a worker")
        button(page, "New experiment").click()
        page.get_by_label("Name", exact=True).fill("home")
        page.get_by_label("Arms").fill("a\nb")
        confirm(page, "Create")
        expect(card(page, "Posteriors")).to_be_visible()

        redis.stop()
        expect(pulse).to_have_text("Redis away")
        expect(outage).to_contain_text("Select goes on from its last snapshot")
        button(page, "Disable a").click()
        confirm(page, "Disable")
        expect(arm_row(page, "a")).to_contain_text("disabled")
        redis.start()
        expect(outage).to_be_empty()
        expect(card(page, "Posteriors")).to_be_visible()

        server.kill()
        expect(pulse).to_have_text("Server away")
        expect(outage).to_contain_text("The figures are from")
        expect(arm_row(page, "b")).to_be_visible()
