"""The tutorial and the recipes do what they say."""

import html
import json
import re
import runpy

import httpx

from tests.support.waiting import wait_for


def test_the_tutorial_ends_with_the_better_model_winning(page):
    tutorial = page("tutorial.md")
    tutorial.step()
    tutorial.step()
    report = tutorial.report("tutorial", lambda r: r["winner"] and r["impressions"] == 8000)
    assert (report["winner"], report["arms"][1]["probability"]) == ("gbdt", 0.99)
    assert "gbdt" in tutorial.step()
    assert "pinned" in tutorial.step()


def test_a_signed_link_counts_one_click_and_a_forged_one_none(page, monkeypatch):
    recipe = page("recipes/browser-clicks.md")
    recipe.step()
    monkeypatch.setenv("CLICK_SECRET", "a secret")
    ads = runpy.run_path(str(recipe.folder / "ads.py"))
    browser = httpx.Client(transport=httpx.WSGITransport(ads["app"]), base_url="http://ads.example")
    with ads["client"]:
        clicked, forged, prefetched = (
            html.unescape(re.search('href="(.*?)"', browser.get("/").text)[1]) for _ in range(3)
        )
        assert browser.get(forged.replace("shop.example", "other.example")).status_code == 403
        assert browser.get(forged.replace("id=", "id=0")).status_code == 403
        assert browser.get(prefetched, headers={"Sec-Purpose": "prefetch"}).status_code == 302
        for _ in range(2):
            assert re.fullmatch(
                r"https://shop\.example/\w+\?from=ad", browser.get(clicked).headers["location"]
            )
    assert recipe.report("banner", lambda r: r["impressions"] == 3 and r["clicks"])["clicks"] == 1


def test_the_best_seller_within_the_guardrail_gets_the_traffic(page):
    recipe = page("recipes/purchases.md")
    recipe.step()
    recipe.step()

    def settled(report):
        return report["impressions"] == 6000 and report["arms"][1]["probability"] > 0.9

    report = recipe.report("shop", settled)
    assert [[g["state"] for g in arm["guardrails"]] for arm in report["arms"]] == [
        [],
        ["passed"],
        ["breached"],
    ]
    status = recipe.step()
    assert "guardrail" in status and "purchase" in status


def test_a_retrained_model_takes_over_its_parent_s_traffic(page):
    recipe = page("recipes/retrains.md")
    recipe.step()
    recipe.step()
    recipe.report("ranker", lambda r: r["impressions"] == 4000)
    patch = recipe.steps[0]
    assert json.loads(recipe.step())["changes"]
    recipe.steps.insert(0, patch)
    assert not json.loads(recipe.step())["changes"]
    report = recipe.report("ranker", lambda r: r["arms"][-1]["probability"] > 0.5)
    assert (report["arms"][-1]["name"], report["arms"][-1]["impressions"]) == ("gbdt-41", 0)
    assert "nightly retrain" in recipe.step()


def test_campaigns_and_creatives_come_with_their_traffic(page):
    recipe = page("recipes/creatives.md")
    recipe.step()
    recipe.step()

    def reports():
        both = recipe.report("camp-shoes"), recipe.report("camp-tea")
        return sum(each["impressions"] for each in both) == 3000 and both

    shoes, tea = wait_for(reports)
    assert [arm["name"] for arm in tea["arms"]] == ["pot", "cup", "leaf"]
    assert (shoes["leader"], tea["leader"]) == ("blue", "pot")
    assert "camp-shoes" in recipe.step()


def test_the_warehouse_s_margin_overrules_the_clicks(page):
    recipe = page("recipes/warehouse.md")
    for _ in range(4):
        recipe.step()
    earned = re.findall(r"^always (\w+) +(\S+) \((\S+) to (\S+)\)", recipe.step(), re.M)
    (_, _, _, discount_high), (_, bundle, bundle_low, _) = earned[:2]
    assert float(discount_high) < float(bundle_low) and 1.2 < float(bundle) < 2.4
    recipe.step()
    report = recipe.report("offers", lambda r: r["impressions"] == 2000)
    assert (report["leader"], report["winner"]) == ("discount", "bundle")
