import asyncio

import numpy as np
import pytest
from msgspec.structs import replace

from selector.api.snapshot.memory import Snapshot
from selector.bandit.belief import Belief
from selector.errors import NotFound
from selector.experiments import changes
from selector.experiments.experiment import Spec
from selector.policy.messages import SelectRequest
from selector.store.beliefs import Beliefs, encode_beliefs

ARMS = 200
HOME = changes.apply_spec(None, "home", Spec(arms=list(range(ARMS)), floor=0), 0, set())


def favouring(arm, name="home"):
    rates = np.zeros((ARMS, 100))
    rates[arm] = 1
    return Beliefs({name: encode_beliefs([Belief(rates, np.zeros(ARMS, bool))])[0]})


def chosen(snapshot):
    return snapshot.policy("home").select(SelectRequest("home")).arm


def serving(arm):
    snapshot = Snapshot()
    snapshot.update_experiments([HOME])
    snapshot.update_beliefs(favouring(arm), now=1)
    assert chosen(snapshot) == str(arm)
    return snapshot


def test_an_older_revision_never_replaces_a_newer_one():
    snapshot = serving(1)
    snapshot.update_experiments(
        [replace(changes.pin(HOME, "7"), revision=2), replace(HOME, revision=1)]
    )
    assert chosen(snapshot) == "7"


async def test_a_large_policy_serves_on_until_its_successor_is_built():
    snapshot = serving(1)
    tag = snapshot.encoded("home").etag
    snapshot.update_beliefs(favouring(2), now=2)
    assert chosen(snapshot) == "1"
    await snapshot.rebuild_one()
    assert chosen(snapshot) == "2"
    assert snapshot.encoded("home").etag != tag


async def test_a_rebuild_in_flight_does_not_undo_an_operators_change():
    snapshot = serving(1)
    snapshot.update_beliefs(favouring(2), now=2)
    rebuild = asyncio.create_task(snapshot.rebuild_one())
    await asyncio.sleep(0)
    snapshot.update_experiments([replace(changes.pin(HOME, "7"), revision=1)])
    assert chosen(snapshot) == "7"
    await rebuild
    assert chosen(snapshot) == "7"


def test_a_deleted_experiment_stays_away_and_its_successor_starts_afresh():
    snapshot = serving(1)
    snapshot.update_experiments([replace(HOME, revision=1, archived=True, arms=(), deleted=True)])
    snapshot.update_experiments([HOME])  # From the slower of the two sources.
    snapshot.update_beliefs(favouring(2), now=2)
    with pytest.raises(NotFound):
        chosen(snapshot)
    snapshot.update_experiments([replace(HOME, created_at=5)])
    assert all(arm.measuring for arm in snapshot.policy("home").document.arms)


def test_policies_are_built_only_when_used_and_the_oldest_make_room(monkeypatch):
    monkeypatch.setattr("selector.api.snapshot.memory._CACHE_BYTES", 3_000_000)
    snapshot, names = Snapshot(), [f"slot-{n}" for n in range(20)]
    snapshot.update_experiments(replace(HOME, name=name) for name in names)
    for arm, name in enumerate(names):
        snapshot.update_beliefs(favouring(arm, name), now=1)
    assert not snapshot.policies
    for _ in range(2):
        for arm, name in enumerate(names):
            assert snapshot.policy(name).select(SelectRequest(name)).arm == str(arm)
    assert 1 < len(snapshot.policies) < 10 and names[-1] in snapshot.policies


def test_an_evicted_policys_tag_needs_no_rebuild_until_it_changes(monkeypatch):
    monkeypatch.setattr("selector.api.snapshot.memory._CACHE_BYTES", 1)
    snapshot = serving(1)
    snapshot.update_experiments([replace(HOME, name="other")])
    tag = snapshot.etag("home")
    snapshot.policy("other")
    assert (snapshot.etag("home"), list(snapshot.policies)) == (tag, ["other"])
    snapshot.update_beliefs(favouring(2), now=2)
    assert snapshot.etag("home") != tag
