"""From what a user asked for to a scenario that can be played, or a reason why not."""

import tomllib
from collections.abc import Sequence
from pathlib import Path

import msgspec
import numpy as np

from selector.bandit.rules import Rules
from selector.errors import AdpickError
from selector.limits import MAX_ARMS
from selector.offline.compare.totals import COLUMNS
from selector.offline.simulate.players import PLAYERS
from selector.offline.simulate.scenario import TESTBED_ARMS, Scenario
from selector.offline.tables.cells import NAME
from selector.offline.tables.reader import Column, ReadOptions, read_table

MAX_VISITORS_IN_BATCH = 100_000


def read_tests(path: Path, reading: ReadOptions) -> tuple[tuple[float, ...], ...]:
    """Each test's observed click rates. Rows of the same test and arm are added up."""
    table = read_table(path, [Column("test_id", NAME), *COLUMNS], reading=reading)
    table.refuse(table["clicks"] > table["impressions"], "more clicks than impressions")
    pairs = np.column_stack([table.labels("test_id").codes, table.labels("arm").codes])
    arms, rows = np.unique(pairs, axis=0, return_inverse=True)
    shown, clicks = (np.bincount(rows.ravel(), table[name]) for name in ("impressions", "clicks"))
    table.refuse(shown[rows.ravel()] == 0, "an arm with no impressions has no click rate")
    tests = np.split(clicks / shown, np.flatnonzero(np.diff(arms[:, 0])) + 1)
    return tuple(tuple(rates.tolist()) for rates in tests)


def with_settings(rules: Rules, settings: Sequence[str]) -> Rules:
    values = msgspec.to_builtins(rules)
    for setting in settings:
        try:
            values |= tomllib.loads(setting)
            rules = msgspec.convert(values, Rules)
        except (tomllib.TOMLDecodeError, msgspec.ValidationError) as error:
            raise AdpickError(
                f'--set {setting}: {error}. Write it as in TOML: floor=0.01 or policy="beta"'
            ) from None
    if rules.click_window_s != Rules().click_window_s:
        raise AdpickError("in a simulation, the click window is set by --click-window")
    return rules


def policies_for(scenario: Scenario, asked: Sequence[str]) -> list[str]:
    """Textbook Thompson sampling is `beta` for clicks and `gaussian` for values."""
    unfit = "beta" if scenario.rules.reward == "value" else "gaussian"
    if unknown := [name for name in asked if name not in PLAYERS]:
        raise AdpickError(f"the {unknown[0]} policy needs a --scenario with context")
    if unfit in asked:
        raise AdpickError(f"the {unfit} policy does not suit a reward of {scenario.rules.reward}")
    targeted = scenario.listed or len(scenario.placements) > 1
    suits = {unfit: False, "told-level": targeted, "delay-corrected": scenario.counted != "click"}
    return list(dict.fromkeys(asked)) or [name for name in PLAYERS if suits.get(name, True)]


def checked(scenario: Scenario, base: Scenario) -> Scenario:
    """`base` is what the scenario was before the user's changes."""
    arms = {TESTBED_ARMS} if scenario.testbed else {len(rates) for rates in scenario.tests}
    delays, gaussian = len(scenario.delays_s), scenario.testbed == "gaussian"
    visitors = scenario.batch // scenario.visits if scenario.visits > 1 else 0
    by_event, own_arms = scenario.rules.reward == "value" or scenario.listed > 0, len(base.tests[0])
    faults = {
        f"at most {MAX_ARMS:,} arms can be simulated": max(arms) > MAX_ARMS,
        "--delay takes one delay, or one for each arm": delays > 1 and arms != {delays},
        "--delay cannot be combined with --visits, values or lists": (
            delays > 0 and (scenario.visits > 1 or by_event)
        ),
        "--visits cannot be combined with values or lists": scenario.visits > 1 and by_event,
        "this scenario needs its own number of arms": scenario.fixes_arms and arms != {own_arms},
        "--set cannot change the outcomes or the guardrails": (
            (scenario.rules.outcomes, scenario.rules.guardrails)
            != (base.rules.outcomes, base.rules.guardrails)
        ),
        "--set reward takes one of the scenario's outcomes": (
            scenario.rules.reward not in ("click", "value", base.rules.reward)
        ),
        "the gaussian testbed has values, not clicks": gaussian
        and scenario.rules.reward != "value",
        "--visits must not exceed --batch": scenario.visits > scenario.batch,
        f"a batch can hold at most {MAX_VISITORS_IN_BATCH:,} visitors": (
            visitors > MAX_VISITORS_IN_BATCH
        ),
        "--inherit needs --scenario retrains": scenario.inherit > 0 and not scenario.retrain,
        "--late needs two arms or more": scenario.late > 0 and min(arms) < 2,
        "--late must come before the end of the run": scenario.late >= scenario.impressions,
        "--fade must not end before it begins": (
            scenario.fade is not None and scenario.fade[2] < scenario.fade[1]
        ),
    }
    if found := [fault for fault, present in faults.items() if present]:
        raise AdpickError("; ".join(found))
    return scenario
