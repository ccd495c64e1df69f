"""A token for some experiments learns nothing of the others, and cannot select from them."""

import pytest

from selector.errors import AdpickError
from tests.client.live import SHOP_TOKEN
from tests.client.test_grpc import Code, message, refusal, select, select_batch, select_stream
from tests.support.waiting import wait_for

SHOP = {"authorization": f"Bearer {SHOP_TOKEN}"}


@pytest.fixture
def requests(live, name):
    """For its own experiment, another's, and one that does not exist."""
    return [{"experiment": each} for each in (live.create("shop-top"), name, "nothing")]


def test_the_scope_holds_on_select_and_in_a_batch(live, requests):
    post = live.stack.http.post
    replies = [post("/v1/select", json=request, headers=SHOP) for request in requests]
    assert [reply.status_code for reply in replies] == [200, 403, 403]
    batch = post("/v1/select/batch", json={"requests": requests}, headers=SHOP).json()
    codes = [entry.get("error", {}).get("code") for entry in batch["decisions"]]
    assert codes == [None, "forbidden", "forbidden"]


def test_the_scope_holds_on_every_grpc_call(live, requests):
    assert select(live.grpc, requests[0], token=SHOP_TOKEN).arm
    denied = refusal(select, live.grpc, requests[1], token=SHOP_TOKEN)
    assert denied == (Code.PERMISSION_DENIED, "forbidden")
    messages = list(map(message, requests))
    bodies = [each.SerializeToString() for each in messages]
    for replies in (
        select_batch(live.grpc, messages, token=SHOP_TOKEN),
        select_stream(live.grpc, bodies, SHOP_TOKEN),
    ):
        assert [reply.error.code for reply in replies] == ["", "forbidden", "forbidden"]


def test_the_scope_holds_on_policies_and_spoils_no_other_name(live, name, requests):
    reply = live.stack.http.get(f"/v1/experiments/{name}/policy", headers=SHOP)
    assert reply.status_code == 403
    with live.client(token=SHOP_TOKEN) as client:
        for request in requests[1:] * 3:
            with pytest.raises(AdpickError) as raised:
                client.select(**request)
            assert (raised.value.status, raised.value.code) == (403, "forbidden")
        assert client.select("shop-top").arm
        live.operate("shop-top", "pin", arm="b")
        wait_for(lambda: client.select("shop-top").probability == 1)
