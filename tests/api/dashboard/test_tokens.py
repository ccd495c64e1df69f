from playwright.sync_api import expect

from tests.api.dashboard.driving import (
    ADMIN_TOKEN,
    CLIENT_TOKEN,
    button,
    card,
    confirm,
    create,
    definition,
    effect,
    give_token,
    visit,
)


def test_a_mistyped_token_costs_nothing_and_a_forgotten_one_locks_the_page(fresh_page, stack, http):
    page, name = fresh_page, create(http)
    page.goto(f"{stack.settings.url}/#experiment={name}")
    prompt = page.get_by_role("dialog", name="Enter a token")
    button(page, "Enter a token").click()
    give_token(page, "wrong")
    expect(prompt).to_contain_text("That token is wrong.")
    give_token(page, CLIENT_TOKEN)

    button(page, "Pause").click()
    expect(prompt).to_contain_text("This needs a token that may make changes")
    give_token(page, "mistyped")
    expect(prompt).to_contain_text("That token is wrong.")
    button(prompt, "Cancel").click()
    assert page.evaluate("sessionStorage.getItem('adpick-token')") == CLIENT_TOKEN
    button(page, "Try again").click()
    give_token(page, ADMIN_TOKEN)
    effect(page).wait_for()
    assert definition(http, name)["paused_shares"] is None
    confirm(page, "Pause")
    expect(page.locator(".state")).to_have_text("Paused")
    assert ADMIN_TOKEN not in page.content() + page.url + stack.server.output()

    page.context.set_offline(True)
    with page.expect_event("requestfailed"):
        button(page, "Forget token").click()
    with page.expect_event("requestfailed"):
        expect(page.get_by_role("heading", name="This server needs a token")).to_be_visible()
    expect(card(page, "Arms")).to_have_count(0)
    expect(page.locator(".pulse")).to_have_text("Locked")


def test_a_named_token_sees_only_its_scope_and_signs_its_changes(fresh_page, stack, http):
    page, hers, other = fresh_page, create(http, name="retail-home"), create(http)
    page.goto(stack.settings.url)
    button(page, "Enter a token").click()
    give_token(page, "marias-own")
    expect(page.locator(".experiments tbody th a")).to_have_text([hers])
    expect(page.locator("#session")).to_contain_text("maria, operator")

    visit(page, hers)
    button(page, "Disable a").click()
    page.get_by_label("Reason").fill("It times out")
    confirm(page, "Disable")
    expect(card(page, "Changes").locator("li").first).to_contain_text("It times outmaria, ")

    page.goto(f"{stack.settings.url}/#experiment={other}")
    expect(page.get_by_role("heading", name="Your token does not open this page")).to_be_visible()
    page.get_by_role("link", name="adpick").click()
    expect(page.get_by_role("link", name=hers)).to_be_visible()
