"""A belief as bytes. msgspec walks its fields, and the hooks here convert its arrays.

Redis holds MessagePack, with an array as [dtype, shape, bytes]. The snapshot file holds JSON, with
an array as the policy document's `Matrix`, or a list if it is boolean.
"""

from typing import Any

import msgspec
import numpy as np

from selector.bandit.belief import Belief
from selector.policy.schema import Matrix


def decode_array(_: type, stored: Any) -> Any:
    """The `dec_hook` for both forms."""
    match stored:
        case [str(dtype), shape, data]:
            return np.frombuffer(data, dtype).reshape(shape)
        case dict():
            return msgspec.convert(stored, Matrix).array()
    return np.array(msgspec.convert(stored, list[bool]), np.bool_)


def _for_msgpack(value: Any) -> Any:
    return (value.dtype.str, value.shape, value.tobytes()) if value.ndim else float(value)


def _for_json(value: Any) -> Any:
    return Matrix.of(value) if value.ndim > 1 else value.tolist()


to_msgpack = msgspec.msgpack.Encoder(enc_hook=_for_msgpack).encode
from_msgpack = msgspec.msgpack.Decoder(Belief, dec_hook=decode_array).decode
to_json = msgspec.json.Encoder(enc_hook=_for_json).encode
