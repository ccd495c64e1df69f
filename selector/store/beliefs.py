"""A belief as bytes: MessagePack, with an array as [dtype, shape, bytes].

A server holds every experiment's belief, so rates are quantised: each is a 16-bit step between its
arm's lowest rate and its highest. A step is about a ten-thousandth of a standard deviation.
"""

from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby
from typing import Any

import msgspec
import numpy as np

from selector.bandit.arrays import Floats
from selector.bandit.belief import Belief

_STEPS = 2**16 - 1


def encode_beliefs(beliefs: Sequence[Belief]) -> list[bytes]:
    encoded = []
    for _, run in groupby(beliefs, lambda belief: belief.rates.shape):
        alike = list(run)
        for belief, *rates in zip(alike, *_quantised([each.rates for each in alike]), strict=True):
            encoded.append(_encode(vars(belief) | {"rates": rates}))
    return encoded


def _quantised(matrices: Sequence[Floats]) -> tuple[Any, ...]:
    rates = np.array(matrices, np.float64)
    low = rates.min(axis=-1, keepdims=True)
    step = (rates.max(axis=-1, keepdims=True) - low) / _STEPS
    return np.rint((rates - low) / np.where(step, step, 1)).astype("<u2"), low, step


def _encode_array(value: Any) -> Any:
    return (value.dtype.str, value.shape, value.tobytes()) if value.ndim else float(value)


def _decode_array(kind: type, stored: Any) -> Any:
    if isinstance(stored[0], str):
        dtype, shape, data = stored
        return np.frombuffer(data, dtype).reshape(shape)
    steps, low, step = (_decode_array(kind, part) for part in stored)
    return low + steps * step


_encode = msgspec.msgpack.Encoder(enc_hook=_encode_array).encode
encode_exactly = _encode  # As format 1 did.
decode_belief = msgspec.msgpack.Decoder(Belief, dec_hook=_decode_array).decode


class Beliefs(Mapping[str, Belief]):
    """By experiment. Each stays encoded until it is read."""

    def __init__(self, encoded: dict[str, bytes] | None = None) -> None:
        self.encoded = encoded or {}

    def __getitem__(self, name: str) -> Belief:
        return decode_belief(self.encoded[name])

    def __iter__(self) -> Iterator[str]:
        return iter(self.encoded)

    def __len__(self) -> int:
        return len(self.encoded)
