import json
import socket

import msgspec
import psutil
import pytest
from hypothesis import given
from hypothesis import strategies as st

from selector.api.http.bodies import decode
from selector.errors import AdpickError
from selector.limits import MAX_ARMS, MAX_BATCH, MAX_BODY_BYTES, MAX_NESTING
from tests.support.calls import refusal, select

JSON = {"content-type": "application/json"}
ROUTES = [
    ("POST", "/v1/select"),
    ("POST", "/v1/select/batch"),
    ("POST", "/v1/events"),
    ("PUT", "/v1/experiments/x"),
]


def exchange(stack, request):
    with socket.create_connection(("127.0.0.1", stack.server.port), timeout=30) as connection:
        connection.sendall(request)
        return connection.recv(4096)


@pytest.mark.parametrize(("method", "path"), ROUTES)
def test_a_long_body_is_refused_before_it_is_sent(stack, method, path):
    head = f"{method} {path} HTTP/1.1\r\nhost: localhost\r\ncontent-length: {MAX_BODY_BYTES + 1}"
    assert exchange(stack, f"{head}\r\n\r\n".encode()).startswith(b"HTTP/1.1 413")


@pytest.mark.parametrize(("method", "path"), ROUTES[::3])
def test_a_long_chunked_body_is_refused_and_not_kept(stack, method, path):
    server = psutil.Process(stack.server.pid)
    before = server.memory_info().rss
    chunks = (b" " * 2**20 for _ in range(100))
    reply = stack.http.request(method, path, content=chunks, headers=JSON)
    assert refusal(reply) == (413, "too_large")
    assert server.memory_info().rss - before < 40 * 2**20


def test_endless_headers_and_bad_http_are_refused(stack):
    assert b'{"error":' in exchange(stack, b"not http\r\n\r\n")
    with socket.create_connection(("127.0.0.1", stack.server.port), timeout=30) as connection:
        connection.sendall(b"GET /healthz HTTP/1.1\r\nx: ")
        with pytest.raises(ConnectionError):
            for _ in range(1000):
                connection.sendall(b"x" * 2**16)


@pytest.mark.parametrize(("method", "path"), ROUTES)
@pytest.mark.parametrize("body", [b"[" * 500_000, b'{"a":' * 33 + b"1" + b"}" * 33], ids=len)
def test_deep_nesting_is_refused(http, method, path, body):
    assert refusal(http.request(method, path, content=body, headers=JSON)) == (400, "too_deep")


@given(
    st.lists(st.tuples(st.booleans(), st.text('[]{}"\\x', max_size=6)), min_size=28, max_size=36)
)
def test_only_brackets_outside_strings_count_as_nesting(levels):
    value = 0
    for as_list, text in levels:
        value = [text, value, text] if as_list else {text: value}
    body = json.dumps(value).encode()
    if len(levels) <= MAX_NESTING:
        assert decode(msgspec.json.Decoder(), body) == value
    else:
        with pytest.raises(AdpickError, match="nested"):
            decode(msgspec.json.Decoder(), body)


def test_a_batch_may_reach_its_limit_and_no_more(http, name):
    def batch(length):
        return http.post("/v1/select/batch", json={"requests": [{"experiment": name}] * length})

    assert len(batch(MAX_BATCH).json()["decisions"]) == MAX_BATCH
    assert refusal(batch(MAX_BATCH + 1)) == (413, "too_large")
    events = {"clicks": [{"decision_id": 1}] * (MAX_BATCH + 1)}
    assert refusal(http.post("/v1/events", json=events)) == (413, "too_large")


def test_a_large_request_is_answered_and_checked_as_a_small_one_is(http, name):
    ads = [{"id": n, "bid": n, "scores": dict.fromkeys("abc", 0.5)} for n in range(5000)]
    large = {"experiment": name, "candidates": ads, "context": {"k": [1]}}
    wrong = [
        large | {"candidates": [*ads, {"id": 1, "bid": -1}]},
        large | {"context": {"x": [0] * 1_000_000}},
        large | {"context": json.loads('{"x":' * 40 + "1" + "}" * 40)},
        large | {"context": 3},
    ]
    singles = [http.post("/v1/select", json=each).json() for each in (large, *wrong)]
    batch = http.post("/v1/select/batch", json={"requests": [large, *wrong]}).json()["decisions"]
    for decision, *refused in (singles, batch):
        assert (decision["ads"][0]["id"], decision["context"]) == (4999, {"k": [1]})
        codes = [each["error"]["code"] for each in refused]
        assert codes == ["invalid", "too_large", "too_deep", "invalid"]
        assert "candidates[5000].bid" in refused[0]["error"]["message"]


def test_a_small_request_cannot_ask_for_a_huge_reply(http):
    http.put("/v1/experiments/heavy", json={"arms": [{"name": "a", "payload": "x" * 100_000}]})
    reply = http.post("/v1/select/batch", json={"requests": [{"experiment": "heavy"}] * MAX_BATCH})
    assert refusal(reply) == (413, "too_large")


def test_names_arms_and_definitions_are_limited(http):
    assert refusal(select(http, "x" * 201))[0] == 400
    assert refusal(http.put(f"/v1/experiments/{'x' * 201}", json={"arms": ["a"]}))[0] == 400
    for arms, status in [(range(MAX_ARMS + 1), 400), ([{"name": 1, "payload": "x" * 10**6}], 413)]:
        reply = http.put("/v1/experiments/x?dry_run=true", json={"arms": list(arms)})
        assert refusal(reply)[0] == status
