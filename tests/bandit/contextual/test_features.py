import msgspec
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from selector.bandit.contextual.features import STEPS, Feature, check_features, encode, width
from selector.errors import AdpickError, TooLarge

DEVICE = Feature(name="device", categories=("phone", 7, True))
HOUR = Feature(name="hour", min=0, max=24)
SCALARS = st.none() | st.booleans() | st.integers(-(10**400), 10**400) | st.floats() | st.text()
JSON = st.recursive(SCALARS, lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner))


def encoded(**context):
    return np.frombuffer(encode([DEVICE, HOUR], context), np.int8).tolist()


@pytest.mark.parametrize(
    ("device", "column"), [("phone", 0), (7, 1), ("7", 1), (7.0, 1), (True, 2), ("true", 2)]
)
def test_a_category_is_found_however_json_spells_it(device, column):
    assert encoded(device=device) == np.eye(4)[column].tolist()


@pytest.mark.parametrize(
    ("hour", "step"), [(0, -120), (13.5, 15), ("18", 60), (24, 120), (1e308, 120), (-5, -120)]
)
def test_a_number_is_scaled_to_its_range_and_held_inside_it(hour, step):
    assert encoded(hour=hour) == [0, 0, 0, step]


@pytest.mark.parametrize("value", [None, "Phone", "07x", [], {"a": 1}, float("nan"), 10**400])
def test_what_cannot_be_read_counts_as_missing(value):
    assert encoded(device=value, hour=value) == encoded() == [0, 0, 0, 0]


@given(JSON, JSON)
def test_any_json_gives_bounded_bytes_of_the_declared_width(device, hour):
    steps = encoded(device=device, hour=hour)
    assert len(steps) == width([DEVICE, HOUR])
    assert max(map(abs, steps)) <= STEPS


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({}, "needs `categories`, or both `min` and `max`"),
        ({"min": 0}, "needs `categories`, or both"),
        ({"categories": []}, "needs `categories`"),
        ({"min": 1, "max": 1}, "`min` below its `max`"),
        ({"min": -1e308, "max": 1e308}, "finite"),
        ({"min": 0, "max": float("nan")}, "finite"),
        ({"categories": ["a"], "max": 1}, "takes no range"),
        ({"categories": [7, "7"]}, "'7' twice"),
        ({"categories": list(range(65))}, "length <= 64"),
        ({"values": ["a"]}, "unknown field `values`"),
    ],
)
def test_a_bad_feature_is_refused_with_its_cause(fields, message):
    with pytest.raises(msgspec.ValidationError, match=message):
        msgspec.convert({"name": "f", **fields}, Feature)


def test_a_feature_that_has_been_used_still_equals_its_stored_copy():
    encoded()
    assert msgspec.json.decode(msgspec.json.encode(DEVICE), type=Feature) == DEVICE


def test_features_that_are_repeated_or_too_large_together_are_refused():
    wide = Feature(name="country", categories=tuple(range(64)))
    check_features([wide], arms=2, replicates=100)
    check_features([], arms=4000, replicates=100)
    with pytest.raises(AdpickError, match="'hour' is declared 2 times"):
        check_features([HOUR, HOUR], arms=2, replicates=100)
    with pytest.raises(TooLarge, match="65 columns"):
        check_features([wide, HOUR], arms=2, replicates=2)
    with pytest.raises(TooLarge, match="fewer categories, arms or replicates"):
        check_features([wide], arms=4, replicates=100)
    with pytest.raises(TooLarge, match="4000 arms with 0 feature columns"):
        check_features([], arms=4000, replicates=1000)
