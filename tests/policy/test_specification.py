"""The package, the vectors and an implementation written from docs/policy.md all agree."""

import json
import re
from pathlib import Path

import msgspec
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx

from selector.bandit.contextual.features import Feature
from selector.events.schema import decode_impression
from selector.experiments.experiment import Verdict
from selector.policy.choice import Policy
from selector.policy.schema import PolicyDocument
from tests.policy import reference
from tests.policy.making import belief, chances, document, experiment, request

DOCS = Path(__file__).parents[2] / "docs"
PAGE = (DOCS / "policy.md").read_text()
EXAMPLE = json.loads(re.search(r"```json\n(.*?)```", PAGE, re.S)[1])
VECTORS = json.loads((DOCS / "policy-vectors.json").read_text())
FEATURES = (Feature(name="device", categories=("phone", 7)), Feature(name="hour", min=0, max=24))


def read(policy):
    return msgspec.json.decode(json.dumps(policy), type=PolicyDocument)


def test_the_page_shows_and_describes_every_field():
    assert msgspec.json.decode(msgspec.json.encode(read(EXAMPLE))) == EXAMPLE
    described = set(re.findall(r"`(?:arms\[]\.)?(\w+)`", PAGE))
    assert {*EXAMPLE, *EXAMPLE["arms"][0]} <= described


def test_a_document_of_another_version_is_refused():
    with pytest.raises(msgspec.ValidationError, match="version"):
        read({**EXAMPLE, "version": 2})


def vectors(kind):
    return pytest.mark.parametrize("vector", VECTORS[kind], ids=range(len(VECTORS[kind])))


def policy_of(vector):
    return VECTORS["documents"][vector["document"]]


def test_the_vectors_hold_the_example_and_documents_with_their_own_shares():
    assert VECTORS["documents"]["example"] == EXAMPLE
    for policy in VECTORS["documents"].values():
        assert policy["shares"] == approx(reference.shares(policy, {}), abs=1e-9)


@vectors("hashes")
def test_hash_vectors_hold(vector):
    assert f"{reference.hashed(vector, vector['purpose'], vector['text']):016x}" == vector["hex"]


@vectors("shares")
def test_share_vectors_hold(vector):
    policy = policy_of(vector)
    assert reference.shares(policy, vector["request"]) == approx(vector["shares"], abs=1e-9)
    served = {arm: share for arm, share in vector["shares"].items() if share}
    assert chances(read(policy), **vector["request"]) == approx(served, abs=1e-9)


@vectors("units")
def test_unit_vectors_hold(vector):
    expected = (vector["arm"], approx(vector["probability"], abs=1e-9))
    assert reference.for_unit(policy_of(vector), vector["request"]) == expected
    decision = Policy(read(policy_of(vector))).select(request(**vector["request"]))
    assert (decision.arm, decision.probability) == expected


@vectors("decisions")
def test_decision_vectors_hold(vector):
    policy, asked, expected = policy_of(vector), vector["request"], vector["decision"]
    fields, trace = reference.trace(policy, asked, expected["arm"], vector["random"][1])
    assert (fields, trace) == (approx({key: expected[key] for key in fields}), vector["trace"])
    decision = Policy(read(policy), iter(vector["random"]).__next__).select(request(**asked))
    assert {key: getattr(decision, key) for key in expected} == approx(expected)
    assert decision.decision_id.endswith(trace)


def test_the_page_s_short_client_chooses_by_the_finished_shares():
    scope = {}
    exec(re.search(r"```python\n(.*?)```", PAGE, re.S)[1], scope)
    for vector in VECTORS["decisions"]:
        if not vector["request"]:
            event = scope["choose"](policy_of(vector), vector["random"][0])
            for key in ("arm", "probability", "importance"):
                assert event[key] == approx(vector["decision"][key])
            decode_impression(json.dumps(event).encode())


def seldom(values):
    return st.integers(0, 3).flatmap(lambda die: values if die == 3 else st.none())


@st.composite
def documents(draw):
    names = st.sampled_from("abcd")
    generator = np.random.default_rng(draw(st.integers(0, 2**32)))
    contextual = draw(st.booleans())
    options = {
        "sticky": True,
        "floor": draw(st.sampled_from([None, 0.0, 0.1, 0.5])),
        "control": draw(names),
        "holdout": draw(st.sampled_from([0, 0.3])),
        "features": FEATURES if contextual else (),
    }
    made = experiment(
        {name: {"max_share": draw(st.sampled_from([1, 1, 0.4, 0.1]))} for name in "abcd"},
        options,
        pinned=draw(seldom(names)),
        paused_shares=draw(seldom(st.dictionaries(names, st.floats(0.01, 1)))),
        verdict=draw(
            seldom(
                st.builds(
                    Verdict,
                    winner=names,
                    reason=st.sampled_from(["manual", "pbest"]),
                    at=st.just(0.0),
                    promoted=st.booleans(),
                    evidence=st.just({}),
                )
            )
        ),
    )
    believed = belief(
        generator.integers(4, size=(4, 3)),
        (generator.random(4) < 0.3).tolist(),
        epsilon=draw(st.sampled_from([0, 0.2])),
        models=generator.integers(-2, 3, (5, 4, 4)).astype(float) if contextual else None,
        breached=generator.random(4) < 0.15,
    )
    return document(made, believed)


@given(
    documents(),
    st.lists(st.sampled_from("abcd"), min_size=1),
    st.fixed_dictionaries(
        {}, optional={"device": st.sampled_from(["phone", "7", "tv"]), "hour": st.floats(-5, 30)}
    ),
)
def test_any_policy_gives_what_the_page_says(made, eligible, context):
    policy, published = Policy(made), json.loads(msgspec.json.encode(made))
    for unit in ("ann", "björn", 3, 4, 5):
        fields = {"arms": eligible, "context": context, "unit": unit}
        decision = policy.select(request(**fields))
        arm, probability = reference.for_unit(published, fields)
        assert (decision.arm, decision.probability) == (arm, approx(probability, abs=1e-9))
