from types import SimpleNamespace

import msgspec
import pytest

from selector.api.http.routes.definitions import Patch, edit
from selector.errors import TooLarge
from selector.experiments import changes
from selector.experiments.delta import difference, with_difference
from selector.experiments.experiment import Options, Spec, Verdict
from selector.experiments.templates import Template, adopted, best_match, without_idle
from selector.kafka.idle import IdleSweep

CAMPS = Template(name="camps", match="camp-*", options=Options(control="house"), max_arms=4)


def campaign(*arms):
    return adopted(CAMPS, None, "camp-1", arms, 0)


def live(experiment):
    return [arm.name for arm in experiment.arms if arm.live]


def test_the_pattern_that_spells_out_most_wins_and_only_a_star_is_special():
    templates = [Template(name=each, match=each) for each in ("*", "camp-*", "camp-eu-*", "[a]?")]
    found = [best_match(templates, name).name for name in ("camp-eu-1", "camp-1", "ab", "[a]?")]
    assert found == ["camp-eu-*", "camp-*", "*", "[a]?"]


def test_adoption_adds_the_control_and_new_arms_up_to_the_quota():
    experiment = adopted(CAMPS, campaign("a"), "camp-1", ["a", "b", "c"], 1)
    assert live(experiment) == ["house", "a", "b", "c"]
    with pytest.raises(TooLarge, match="max_arms"):
        adopted(CAMPS, experiment, "camp-1", ["d"], 2)


def test_an_idle_arm_retires_and_traffic_brings_it_back():
    tidied = without_idle(campaign("a", "b"), 100, [0, 950, 850], 1000)
    assert live(tidied) == ["house", "a"]
    assert live(adopted(CAMPS, tidied, "camp-1", ["b"], 1001)) == ["house", "a", "b"]


def test_an_arm_that_a_pin_starves_is_not_idle():
    pinned = changes.pin(campaign("a", "b"), "a")
    assert without_idle(pinned, 100, [0, 950, 0], 1000) == pinned


def test_traffic_undoes_only_what_idleness_did():
    idle = without_idle(campaign("a"), 100, [], 1000)
    assert idle.archived and not adopted(CAMPS, idle, "camp-1", ["a"], 1001).archived
    archived = changes.archive(idle)
    assert adopted(CAMPS, archived, "camp-1", ["a"], 1001) == archived
    assert without_idle(archived, 100, [], 9000) == archived
    spec = changes.patched(both := campaign("a", "b"), {}, (), {"b"})
    retired = changes.apply_spec(both, "camp-1", spec, 1, set())
    assert adopted(CAMPS, retired, "camp-1", ["b"], 2) == retired


def test_an_arm_that_traffic_adds_reopens_a_verdict_unless_an_operator_named_the_winner():
    named = changes.stop(campaign("a"), "a", 1)
    after = adopted(CAMPS, named, "camp-1", ["b"], 2)
    assert live(after) == ["house", "a", "b"] and after.verdict == named.verdict
    automatic = msgspec.structs.replace(named, verdict=Verdict(winner="a", reason="pbest", at=1))
    assert adopted(CAMPS, automatic, "camp-1", ["b"], 2).verdict is None


async def test_an_idle_arm_that_an_operator_retires_does_not_come_back():
    tidied = without_idle(campaign("a", "b"), 100, [0, 950, 850], 1000)

    async def upsert(define):
        return define(tidied)

    change = SimpleNamespace(request=SimpleNamespace(name="camp-1"), upsert=upsert)
    retired = await edit.fn(change, Patch(retire_arms=["b"]), None)
    assert changes.describe(tidied, retired) == ["retired arm 'b' for good"]
    assert live(adopted(CAMPS, retired, "camp-1", ["b"], 1001)) == ["house", "a"]


@pytest.mark.parametrize(("match", "swept"), [("camp-*", ["camp-1"]), ("eu-*", [])])
async def test_a_template_sweeps_no_experiment_outside_its_pattern(match, swept):
    changed = []

    async def change(name, *_):
        changed.append(name)

    async def never_shown(experiments):
        return [[] for _ in experiments]

    templates = {CAMPS.name: Template(name=CAMPS.name, match=match, idle_s=100)}
    log = SimpleNamespace(templates=templates, experiments={"camp-1": campaign("a")}, change=change)
    await IdleSweep(log, never_shown).step(1000)
    assert changed == swept


def test_a_year_of_daily_retrains_fits_an_experiment_with_features():
    features = [{"name": f"f{n}", "categories": list("abcdef")} for n in range(5)]
    spec = msgspec.convert({"arms": ["model-0", "model-1"], "features": features}, Spec)
    experiment = changes.apply_spec(None, "x", spec, 0, set())
    for day in range(2, 366):
        spec = changes.patched(experiment, {}, [f"model-{day}"], {f"model-{day - 2}"})
        before, experiment = experiment, changes.apply_spec(experiment, "x", spec, day, set())
    assert live(experiment) == ["model-364", "model-365"]
    assert with_difference(before, difference(before, experiment)) == experiment


def test_with_every_position_taken_a_new_arm_gets_that_of_the_longest_retired(monkeypatch):
    monkeypatch.setattr("selector.experiments.changes.definition.MAX_ARMS", 3)
    experiment = None
    for day, arms in enumerate(["abc", "ac", "c", "cd"]):
        experiment = changes.apply_spec(experiment, "x", Spec(arms=list(arms)), day, set())
    assert [arm.name for arm in experiment.arms] == ["a", "d", "c"]
    assert 1 < experiment.arms[1].since <= 3
