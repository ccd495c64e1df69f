import gzip
import json
from base64 import b64decode
from pathlib import Path

import msgspec
import numpy as np

from selector.bandit.belief import Belief
from selector.store.beliefs import decode_belief, encode_beliefs

RELEASED = Path(__file__).parents[1] / "released" / "format_1"


def test_a_released_belief_in_redis_opens_whole():
    keys = json.loads(gzip.decompress((RELEASED / "redis.json.gz").read_bytes()))
    [feed] = [list(map(b64decode, values)) for _, key, values in keys if key.endswith(":values")]
    stored = [
        value for entry, value in zip(feed[::2], feed[1::2], strict=True) if entry[:1] == b"b"
    ]
    assert any(decode_belief(value).models is not None for value in stored)
    for value in stored:
        belief, fields = decode_belief(value), msgspec.msgpack.decode(value)
        assert (belief.epsilon, belief.breached) == (fields.pop("epsilon"), None)
        for name, array in fields.items():
            assert array is None or getattr(belief, name).tobytes() == array[2]


def test_a_belief_keeps_its_breaches_and_each_arms_rates_to_that_arms_own_scale():
    spreads = np.array([[0.3], [1e-7], [0], [4e5]])
    rates = np.array([[0.5], [0.01], [0.02], [-3]]) + spreads * np.random.default_rng(1).normal(
        size=100
    )
    flags = np.array([True, False, False, True])
    belief = Belief(rates, flags, np.float64(0.1), np.ones((3, 4, 2)) / 3, ~flags)
    others = [Belief(rates[:2], flags[:2]), Belief(9 * rates, flags)]
    found = decode_belief(encode_beliefs([*others, belief, *others])[2])
    assert (abs(found.rates - rates) <= 1e-4 * spreads).all()
    assert found.epsilon == 0.1
    for name in ("measuring", "models", "breached"):
        assert np.array_equal(getattr(found, name), getattr(belief, name))


def test_a_belief_takes_under_three_bytes_a_rate():
    belief = Belief(np.random.default_rng(1).random((7, 100)), np.zeros(7, bool))
    assert len(encode_beliefs([belief])[0]) < 3 * 700
