import json
import re
import shlex
import tomllib
from pathlib import Path

import msgspec
import pytest
from click.testing import CliRunner

from selector.cli import simulate
from selector.cli.main import main
from selector.experiments.experiment import Spec
from selector.offline.simulate.catalogue import SCENARIOS
from selector.offline.simulate.players import PLAYERS

SHORT = ("--impressions", "10000", "--runs", "3")
DOCS = Path(__file__).parents[3] / "docs"


def run(*args):
    return CliRunner().invoke(main, ["simulate", *map(str, args)], catch_exceptions=False)


def policies(*args):
    return {each["name"]: each for each in json.loads(run(*args, "--json").stdout)["policies"]}


def test_the_help_lists_every_scenario_and_policy():
    assert set(simulate.SCENARIO_NAMES) == set(SCENARIOS)
    assert set(simulate.POLICY_NAMES) == set(PLAYERS)


def test_an_even_split_loses_the_average_gap_on_every_impression():
    even = policies("--ctr", "0.01,0.03", "--policy", "even", "--no-stop", *SHORT)["even"]
    assert (even["regret"], even["regret_p95"]) == pytest.approx((100, 100))
    assert (even["stopped"], even["wrong_winner"], even["median_stop"]) == (0, 0, None)


def test_after_a_stop_the_winner_gets_the_rest():
    even = policies("--ctr", "0.01,0.5", "--policy", "even", "--batch", "4000", *SHORT)["even"]
    assert (even["median_stop"], even["regret"]) == pytest.approx((4000, 2000 * 0.49))


def test_a_cycle_starts_in_its_trough():
    args = ("--ctr", "0.1", "--policy", "even", "--no-stop", *SHORT)
    assert policies(*args, "--cycle", "0.5,1e9")["even"]["reward"] == pytest.approx(0.05)
    assert policies(*args, "--cycle", "-0.5,1e9")["even"]["reward"] == pytest.approx(0.15)
    assert policies(*args, "--cycle", "0.5,5000")["even"]["reward"] == pytest.approx(0.1)


def test_the_seed_decides_the_outcome():
    first, again, other = (policies(*SHORT, "--seed", seed) for seed in (1, 1, 2))
    assert first == again != other
    assert list(first) == ["adpick", "bootstrap", "beta", "epsilon-greedy", "ucb1", "even"]


def test_each_test_of_a_file_is_played_with_its_observed_rates(tmp_path):
    file = tmp_path / "tests.csv"
    rows = ["x,a,100,1", "y,a,100,0", "x,b,100,3", "y,b,100,3", "y,c,50,6", "y,c,50,0"]
    file.write_text("\n".join(["test_id,arm,impressions,clicks", *rows]))
    even = policies("--arms-from", file, "--policy", "even", "--no-stop", *SHORT)["even"]
    assert even["regret"] == pytest.approx((100 + 300) / 2)


def test_it_prints_a_table_and_draws_a_plot(tmp_path):
    result = run(*SHORT, "--plot", tmp_path / "plot.svg")
    assert "wrong winner" in result.stdout and "epsilon-greedy" in result.stdout
    assert "Regret so far" in (tmp_path / "plot.svg").read_text()


@pytest.mark.parametrize(
    ("args", "message"),
    [
        ("--ctr 0.1,2", "not in the range"),
        ("--ctr nan", "not a number"),
        ("--cycle 0.5", "give 2 numbers"),
        ("--delay 1,2", "one for each arm"),
        ("--late 100000", "before the end"),
        ("--set flor=0.1", "unknown field `flor`"),
        ("--set policy=beta", "as in TOML"),
        ("--scenario gaussian --policy beta", "does not suit"),
        ("--scenario gaussian --ctr 0.1", "its own arms"),
    ],
)
def test_a_mistake_gets_one_message(args, message):
    result = run(*args.split())
    assert result.exit_code and message in result.stderr and not result.stdout


@pytest.mark.parametrize("page", ["simulate.md", "value.md"])
def test_the_documented_commands_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("tests.csv").write_text("test_id,arm,impressions,clicks\nx,a,100,1\nx,b,100,2\n")
    commands = re.findall(r"^adpick simulate(.*)$", (DOCS / page).read_text(), re.MULTILINE)
    assert commands
    for command in commands:
        args = shlex.split(command, comments=True)
        assert policies(*args, "--runs", 1, "--impressions", 100)["adpick"]["regret"] > 0


def test_the_documented_value_experiment_is_valid():
    (text,) = re.findall(r"```toml\n(.*?)```", (DOCS / "value.md").read_text(), re.DOTALL)
    (definition,) = tomllib.loads(text)["experiments"].values()
    assert msgspec.convert(definition, Spec).reward == "value"
