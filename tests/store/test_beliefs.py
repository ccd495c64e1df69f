import gzip
import json
from base64 import b64decode
from pathlib import Path

import msgspec

from selector.bandit.belief import Belief
from selector.store.beliefs import decode_array, from_msgpack, to_json, to_msgpack

RELEASED = Path(__file__).parents[1] / "released" / "format_1"


def test_a_released_belief_in_redis_is_written_back_byte_for_byte():
    keys = json.loads(gzip.decompress((RELEASED / "redis.json.gz").read_bytes()))
    [feed] = [list(map(b64decode, values)) for _, key, values in keys if key.endswith(":values")]
    stored = [
        value for entry, value in zip(feed[::2], feed[1::2], strict=True) if entry[:1] == b"b"
    ]
    assert any(from_msgpack(value).models is not None for value in stored)
    assert [to_msgpack(from_msgpack(value)) for value in stored] == stored


def test_a_released_belief_in_the_snapshot_file_is_written_back_unchanged():
    stored = json.loads((RELEASED / "snapshot.json").read_bytes())["beliefs"]
    beliefs = msgspec.convert(stored, dict[str, Belief], dec_hook=decode_array)
    assert beliefs["banner"].models is not None
    assert json.loads(to_json(beliefs)) == stored
