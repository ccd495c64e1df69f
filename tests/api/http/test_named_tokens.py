import httpx
import pytest

from selector.local.adpick import Server
from tests.support.calls import act, refusal, select
from tests.support.waiting import wait_for

ROLES = ("viewer", "client", "operator", "admin")
TOKENS = "".join(f'[tokens.{role}-1]\ntoken = "{role}"\nrole = "{role}"\n' for role in ROLES)
TOKENS += '[tokens.eu]\ntoken = "eu"\nrole = "admin"\nexperiments = "eu-*"\n'


@pytest.fixture(scope="module")
def file(tmp_path_factory):
    file = tmp_path_factory.mktemp("named") / "tokens.toml"
    file.write_text(TOKENS)
    return file


@pytest.fixture(scope="module")
def holder(stack, file):
    """Gives a client that sends a token."""
    with Server(stack.settings, file.parent, env={"ADPICK_TOKENS_FILE": str(file)}) as server:
        yield lambda token: httpx.Client(
            base_url=server.url,
            headers={"authorization": f"Bearer {token}"},
            trust_env=False,
            verify=False,
            timeout=60,
        )


@pytest.mark.parametrize(
    ("method", "path", "roles"),
    [
        ("GET", "/v1/experiments/NAME/history", ROLES),
        ("POST", "/v1/select", ("client", "admin")),
        ("POST", "/v1/events", ("client", "admin")),
        ("POST", "/v1/experiments/NAME/unpin", ("operator", "admin")),
        ("PATCH", "/v1/experiments/NAME", ("operator", "admin")),
        ("PUT", "/v1/experiments/NAME", ("admin",)),
        ("PUT", "/v1/experiments", ("admin",)),
        ("DELETE", "/v1/experiments/NAME", ("admin",)),
        ("PUT", "/v1/templates/NAME", ("admin",)),
    ],
)
def test_a_role_reaches_only_its_routes(holder, name, method, path, roles):
    replies = {role: holder(role).request(method, path.replace("NAME", name)) for role in ROLES}
    assert tuple(role for role in ROLES if replies[role].status_code != 403) == roles


def test_a_scope_holds_on_every_route_of_an_experiment(holder, name):
    eu = holder("eu")
    paths = eu.get("/openapi.json").json()["paths"]
    routes = [(m, p) for p in paths if p.startswith("/v1/experiments/") for m in paths[p]]
    assert len(routes) > 20
    for method, path in routes:
        assert refusal(eu.request(method, path.format(name=name))) == (403, "forbidden")


def test_a_scope_holds_for_names_in_a_body_and_in_lists(holder, name):
    eu, spec = holder("eu"), {"arms": ["a"]}
    reply = eu.put("/v1/experiments", json={"experiments": {"eu-1": spec, "us-1": spec}}).json()
    assert [each.get("error", {}).get("code") for each in reply["experiments"]] == [
        None,
        "forbidden",
    ]
    assert (select(eu, "eu-1").status_code, select(eu, name).status_code) == (200, 403)
    impression = {"decision_id": name, "experiment": name, "arm": "a"}
    assert eu.post("/v1/events", json={"impressions": [impression]}).status_code == 403
    for query in ("", "?limit=50"):
        listed = eu.get(f"/v1/experiments{query}").json()["experiments"]
        assert [each["name"] for each in listed] == ["eu-1"]
    assert name not in eu.get("/metrics").text


def test_a_scoped_token_reaches_only_templates_within_its_scope(holder):
    eu, admin = holder("eu"), holder("admin")
    admin.put("/v1/templates/us", json={"match": "us-*"}).raise_for_status()
    eu.put("/v1/templates/eu", json={"match": "eu-camp-*"}).raise_for_status()
    assert eu.put("/v1/templates/wide", json={"match": "eu*"}).status_code == 403
    assert eu.put("/v1/templates/us", json={"match": "eu-*"}).status_code == 403
    assert eu.delete("/v1/templates/us").status_code == 403
    assert [each["name"] for each in eu.get("/v1/templates").json()["templates"]] == ["eu"]


def test_the_history_names_the_token(holder, name):
    operator = holder("operator")
    act(operator, name, "pin", arm="a").raise_for_status()
    [entry] = operator.get(f"/v1/experiments/{name}/history?limit=1").json()["history"]
    assert entry["actor"] == operator.get("/v1/whoami").json()["name"] == "operator-1"


def test_the_file_is_read_again_when_it_changes(holder, file):
    new = holder("new")
    file.write_text(TOKENS + '[tokens.new]\ntoken = "new"\nrole = "viewer"\n')
    wait_for(lambda: new.get("/v1/whoami").status_code == 200)
    file.write_text(TOKENS)
    wait_for(lambda: new.get("/v1/whoami").status_code == 401)
