import httpx
import pytest
from click.testing import CliRunner

from selector.cli.main import main
from selector.local.adpick import Server
from tests.support.calls import metric, refusal, report, select
from tests.support.waiting import wait_for

TOKENS = {"ADPICK_ADMIN_TOKEN": "old-admin, new-admin", "ADPICK_CLIENT_TOKEN": "old-key,new-key"}


@pytest.fixture(scope="module")
def guarded(stack, tmp_path_factory):
    """A second server of the same installation, with tokens and two processes."""
    folder = tmp_path_factory.mktemp("guarded")
    with Server(stack.settings, folder, args=["--workers=2"], env=TOKENS) as server:
        yield server
        assert server.stop() == 0
        assert not any(secret in server.output() for secret in ("-admin", "-key", "Traceback"))


def client(server, token=None, **headers):
    headers |= {"authorization": f"Bearer {token}"} if token else {}
    return httpx.Client(base_url=server.url, headers=headers, trust_env=False, verify=False)


@pytest.mark.parametrize("env", [{}, {"ADPICK_ADMIN_TOKEN": "a", "ADPICK_CLIENT_TOKEN": " , "}])
def test_serve_does_not_listen_off_loopback_without_both_tokens(env, monkeypatch):
    monkeypatch.setattr("socket.create_server", lambda *_, **__: pytest.fail("it listened"))
    result = CliRunner().invoke(main, ["serve", "--host=0.0.0.0"], env=env)
    assert result.exit_code == 1
    assert "ADPICK_CLIENT_TOKEN" in result.output and "ADPICK_ADMIN_TOKEN" in result.output


def test_a_port_in_use_is_one_plain_message(stack):
    result = CliRunner().invoke(main, ["serve", f"--port={stack.server.port}"])
    assert result.exit_code == 1
    assert f"cannot listen on 127.0.0.1:{stack.server.port}" in result.output


def test_every_route_but_the_probes_and_schemas_needs_its_token(guarded):
    anyone, wrong, ad_server = client(guarded), client(guarded, "new"), client(guarded, "new-key")
    open_paths = set()
    for template, methods in anyone.get("/openapi.json").json()["paths"].items():
        path = template.format(name="click")
        for method in methods:
            if (reply := anyone.request(method, path)).is_success:
                open_paths.add(template)
                continue
            assert refusal(reply) == refusal(wrong.request(method, path)) == (401, "unauthorized")
            changes = method != "get" and path.startswith(("/v1/experiments", "/v1/templates"))
            status = ad_server.request(method, path).status_code
            assert status == 403 if changes else status not in (401, 403)
    assert open_paths == {"/healthz", "/readyz", "/metrics", "/openapi.json", "/v1/schemas/{name}"}


@pytest.mark.parametrize(
    ("path", "status"), [("/healthz", 200), ("/readyz", 200), ("/", 200), ("/v1/experiments", 401)]
)
def test_head_is_answered_as_get_is_without_the_body(guarded, path, status):
    anyone = client(guarded)
    head, get = anyone.head(path), anyone.get(path)  # On one connection: a body would garble it.
    assert (head.status_code, get.status_code) == (status, status)
    assert head.headers["content-type"] == get.headers["content-type"]


@pytest.mark.parametrize("age", ["old", "new"])
def test_each_of_several_tokens_works(guarded, age):
    admin = client(guarded, f"{age}-admin", host="adpick.example")
    admin.put(f"/v1/experiments/{age}", json={"arms": ["a"]}).raise_for_status()
    assert select(admin, age).status_code == 200
    wait_for(lambda: select(client(guarded, f"{age}-key"), age).status_code == 200)


def test_metrics_add_up_over_the_processes(guarded, name):
    http = client(guarded, "new-key", connection="close")
    before = metric(http, "adpick_select_seconds_count", route="batch")
    decisions = 0
    for _ in range(40):
        reply = http.post("/v1/select/batch", json={"requests": [{"experiment": name}] * 3})
        decisions += sum("arm" in each for each in reply.json()["decisions"])
    wait_for(lambda: metric(http, "adpick_decisions_total", experiment=name) == decisions > 0)
    wait_for(lambda: metric(http, "adpick_select_seconds_count", route="batch") == before + 40)
    assert {metric(http, "adpick_decisions_total", experiment=name) for _ in range(9)} == {
        decisions
    }


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"origin": "https://other.example"}, 403),
        ({"origin": "http://127.0.0.1:1"}, 403),
        ({"origin": "null"}, 403),
        ({"host": "rebound.example", "origin": "http://rebound.example"}, 403),
        ({"host": "127.0.0.1.rebound.example"}, 403),
        ({"content-type": "text/plain"}, 415),
        ({"content-type": "application/x-www-form-urlencoded"}, 415),
    ],
)
def test_a_web_page_cannot_change_anything(http, name, headers, status):
    for path in (f"/v1/experiments/{name}/archive", "/v1/events"):
        assert refusal(http.post(path, json={}, headers=headers))[0] == status
    assert report(http, name)["revision"] == 1
    # A select changes nothing, so `curl -d` may leave its content type as it is.
    reply = http.post("/v1/select", json={"experiment": name}, headers=headers)
    assert reply.status_code == (200 if status == 415 else 403)


def test_the_servers_own_page_can(stack, name):
    headers = {"origin": stack.server.url}
    assert stack.http.post(f"/v1/experiments/{name}/pause", headers=headers).status_code == 200
