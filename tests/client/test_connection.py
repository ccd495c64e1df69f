"""The one HTTP client, against a stub that stands for a server or a proxy."""

import os
import threading
from base64 import b64encode
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from selector.cli.remote import Remote
from selector.client.connection import Connection
from selector.errors import AdpickError, Unavailable
from selector.local.ports import free_port
from selector.settings import Settings

ERROR = b'{"error": {"code": "why", "message": "because"}}'
# Loopback, but not one of the names for which the commands skip the proxy.
HOST = "127.0.0.2"


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.seen = self
        status, body = self.server.reply
        self.send_response(status)
        self.end_headers()
        self.wfile.write(body)


@pytest.fixture
def stub(monkeypatch):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    with HTTPServer((HOST, 0), Handler) as server:
        server.reply, server.address = (200, b"{}"), f"{HOST}:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def basic(login):
    return f"Basic {b64encode(login.encode()).decode()}"


@pytest.mark.parametrize(("status", "kind"), [(404, AdpickError), (503, Unavailable)])
def test_the_servers_error_is_raised(stub, status, kind):
    stub.reply = status, ERROR
    with pytest.raises(AdpickError, match="because") as raised:
        Connection(f"http://{stub.address}").request("GET", "/")
    assert (type(raised.value), raised.value.status, raised.value.code) == (kind, status, "why")


@pytest.mark.parametrize("reply", [(200, b"<html>"), (200, b'"\xff"'), (400, b"{}"), (302, b"")])
def test_another_programs_reply_is_an_outage(stub, reply):
    stub.reply = reply
    with pytest.raises(Unavailable, match=f"answered {reply[0]}, and not as adpick does$"):
        Remote(Settings(url=stub.address)).call("GET")


def test_a_command_sends_the_first_token_as_utf_8(stub):
    Remote(Settings(url=stub.address, admin_token=" ключ , old")).call("GET")
    assert stub.seen.headers["authorization"].encode("latin-1").decode() == "Bearer ключ"


def test_a_command_keeps_the_urls_login_and_path(stub):
    Remote(Settings(url=f"http://me:é%40@{stub.address}/ads/")).call("GET", "a b")
    assert stub.seen.path == "/ads/v1/experiments/a%20b"
    assert stub.seen.headers["authorization"] == basic("me:é@")


@pytest.mark.parametrize("variable", ["HTTP_PROXY", "all_proxy"])
def test_a_command_goes_through_the_proxy_unless_no_proxy_names_the_host(
    stub, monkeypatch, variable
):
    monkeypatch.setenv(variable, f"me:p%40ss@{stub.address}")
    Remote(Settings(url=stub.address)).call("GET")
    assert stub.seen.path == f"http://{stub.address}/v1/experiments"
    assert stub.seen.headers["proxy-authorization"] == basic("me:p@ss")
    monkeypatch.setenv("NO_PROXY", HOST)
    Remote(Settings(url=stub.address)).call("GET")
    assert stub.seen.path == "/v1/experiments"


def test_neither_the_sdk_nor_a_command_for_localhost_uses_a_proxy(stub, monkeypatch):
    monkeypatch.setenv("HTTP_PROXY", stub.address)
    Connection(f"http://{stub.address}").request("GET", "/direct")
    with pytest.raises(Unavailable, match="Is `adpick serve` running"):
        Remote(Settings(url=f"127.0.0.1:{free_port()}")).call("GET")
    assert stub.seen.path == "/direct"


@pytest.mark.parametrize("url", ["http://me:hunter2@host:port", "http://[", "ftp://host"])
def test_a_bad_url_is_named_without_its_password(url):
    with pytest.raises(AdpickError, match="ADPICK_URL") as raised:
        Remote(Settings(url=url))
    assert "hunter2" not in str(raised.value)
