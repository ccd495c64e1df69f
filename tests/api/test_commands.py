import json
import subprocess
import time
from pathlib import Path

import pytest
from click.testing import CliRunner

from selector.cli.main import main
from selector.local.adpick import ADPICK
from selector.local.ports import free_port
from tests.support.calls import counts, feed, report, select, served

EXAMPLE = Path(__file__).parents[2] / "examples" / "experiments.toml"


@pytest.fixture
def adpick(stack):
    def run(*args, fails=False, **env):
        env = {"ADPICK_URL": stack.server.url, "COLUMNS": "200", **env}
        result = CliRunner().invoke(
            main, list(map(str, args)), env=env, catch_exceptions=False, prog_name="adpick"
        )
        assert (result.exit_code != 0) == fails, result.output
        return result.output

    return run


@pytest.fixture
def write(tmp_path):
    def write(text, suffix="toml"):
        path = tmp_path / f"experiments.{suffix}"
        path.write_text(text)
        return path

    return write


def test_the_example_applies_once(adpick, http):
    assert adpick("apply", EXAMPLE, "--dry-run").count("dry run") == 3
    assert http.get("/v1/experiments/search").status_code == 404
    assert adpick("apply", EXAMPLE).count("created") == 3
    assert adpick("apply", EXAMPLE).count("unchanged (revision 1)") == 3
    assert report(http, "banners")["options"]["stop_threshold"] is None


@pytest.mark.parametrize(
    ("suffix", "text"),
    [
        ("toml", '[experiments.NAME]\narms = ["a", "b", "c"]'),
        ("toml", '[[experiments]]\nname = "NAME"\narms = ["a", "b", {name = "c"}]'),
        ("toml", '[[experiment]]\nname = "NAME"\narms = ["a", "b", "c"]'),
        ("toml", "\ufeff[NAME.arms.a]\n[NAME.arms.b]\n[NAME.arms.c]"),
        ("toml", 'name = "NAME"\narms = ["a", "b", "c"]'),
        ("json", '{"experiments": {"NAME": {"arms": ["a", "b", "c"]}}}'),
        ("json", '[{"name": "NAME", "arms": ["a", "b", "c"]}]'),
    ],
)
def test_each_spelling_means_the_same_experiment(adpick, write, name, suffix, text):
    output = adpick("apply", write(text.replace("NAME", name), suffix), "--json")
    assert [(e["name"], e["changes"]) for e in json.loads(output)["experiments"]] == [(name, [])]


def test_all_faults_are_told_and_nothing_changes(adpick, write, http, name):
    path = write(f"""
        sound.arms = ["a"]
        typo = {{arms = ["a"], flor = 0.1, sticky = "yes"}}
        odd = {{arms = ["a"], floor = nan}}
        {name} = {{arms = ["a"], replicates = 7}}
    """)
    output = adpick("apply", path, fails=True)
    assert all(word in output for word in ("flor", "sticky", "nan", "replicates cannot change"))
    assert http.get("/v1/experiments/sound").status_code == 404


@pytest.mark.parametrize(
    ("suffix", "text", "cause"),
    [
        ("toml", "[experiments.a\n", "line 1"),
        ("toml", "", "no experiment"),
        ("toml", 'arms = ["a"]', "[experiments.NAME]"),
        ("toml", '[[experiments]]\narms = ["a"]', "needs a name"),
        ("toml", 'floor = 0.1\nexperiments.a.arms = ["a"]', "'floor' is outside"),
        ("json", '{"a": {"arms": [1]}, "a": {"arms": [2]}}', "defined 2 times"),
        ("json", '{"a/pause": {"arms": [1]}}', "holds a slash"),
    ],
)
def test_a_bad_file_gets_its_cause(adpick, write, suffix, text, cause):
    assert cause in adpick("apply", write(text, suffix), fails=True)


def test_each_control_acts_and_is_in_the_history(adpick, http, name):
    steps = [
        (["disable", name, "a"], "bc"),
        (["pin", name, "b"], "b"),
        (["unpin", name], "bc"),
        (["enable", name, "a"], "abc"),
        (["pause", name], "abc"),
        (["resume", name], "abc"),
        (["stop", name, "--winner", "c"], "c"),
    ]
    for args, arms in steps:
        adpick(*args)
        assert set(served(http, name)) == set(arms)
    assert "is at revision 8" in adpick("archive", name, "--if-revision=7", fails=True)
    assert json.loads(adpick("archive", name, "--json"))["changes"] == ["archived"]
    actions = [each["action"] for each in json.loads(adpick("history", name, "--json"))["history"]]
    assert actions == ["apply", *(args[0] for args, _ in steps), "archive"]
    assert "stopped: the winner is 'c' (manual)" in adpick("history", name)


def test_exclude_tells_the_span_that_it_really_took(adpick, http, name):
    feed(http, name, ts=time.time() - 300, a=(4, 4))
    output = adpick("exclude", name, "--from", "6m", "--to", "now")
    [span] = report(http, name)["exclusions"]
    assert time.strftime("excluded %Y-%m-%dT%H:%M:%SZ to", time.gmtime(span["start"])) in output
    assert counts(http, name)["a"] == (0, 0)
    adpick("exclude", name, "--undo")
    assert counts(http, name)["a"] == (4, 4)
    backwards = ["--from", "2026-01-02T10:00Z", "--to", "2026-01-02T10:30+01:00"]
    assert "end after it starts" in adpick("exclude", name, *backwards, fails=True)
    assert "not a time" in adpick("exclude", name, "--from=soon", "--to=now", fails=True)


def test_status_shows_names_as_text(adpick, http):
    name, arm = "[bold]x", "[/red] :smile:"
    http.put(f"/v1/experiments/{name}", json={"arms": [arm, "b"]})
    feed(http, name, **{arm: (1200, 30)})
    table = adpick("status", name)
    assert all(text in table for text in (name, arm, "1,200", "2.500%"))
    assert name in adpick("status")
    assert json.loads(adpick("status", name, "--json"))["arms"][0]["clicks"] == 30


def test_a_watch_follows_changes(stack, adpick, name):
    command = [*ADPICK, "status", name, "--watch", "--json", f"--url={stack.server.url}"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as watch:
        try:
            states = (json.loads(line)["state"] for line in watch.stdout)
            assert next(states) == "measuring"
            adpick("pause", name)
            assert "paused" in states
        finally:
            watch.terminate()


def test_an_absent_server_is_named_without_its_password(adpick):
    address = f"127.0.0.1:{free_port()}"
    output = adpick("status", fails=True, ADPICK_URL=f"http://me:hunter2@{address}")
    assert address in output and "hunter2" not in output


def test_the_shell_completes_commands_experiments_and_arms(adpick, name):
    def complete(*words):
        env = {"COMP_WORDS": " ".join(["adpick", *words]), "COMP_CWORD": str(len(words))}
        output = adpick(_ADPICK_COMPLETE="bash_complete", **env)
        return [line.removeprefix("plain,") for line in output.splitlines()]

    assert complete("unp") == ["unpin"]
    assert complete("pin", name[:-1]) == [name]
    assert complete("pin", name, "") == ["a", "b", "c"]


def test_apply_takes_templates_and_a_select_then_creates_an_experiment(adpick, write, http, name):
    file = write(f'[templates.{name}]\nmatch = "{name}-*"\noptions.stop_threshold = false\n')
    assert adpick("apply", file) == f"template {name}: created for '{name}-*' (revision 1)\n"
    assert "unchanged" in adpick("apply", file)
    assert select(http, f"{name}-1", arms=["new"]).json()["arm"] == "new"


def test_the_history_tells_why_and_delete_frees_the_name(adpick, http, name):
    assert "archive it first" in adpick("delete", name, fails=True)
    adpick("archive", name, "--reason", "it ended")
    assert adpick("history", name, "--limit=1").endswith("archived (by anonymous: it ended)\n")
    adpick("delete", name)
    assert "there is no experiment" in adpick("history", name, fails=True)
