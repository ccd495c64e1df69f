"""This process's decision ids and random numbers. A forked child gets its own."""

import itertools
import os
import random
import secrets

GENERATOR = random.Random()  # Not the module's own, which the host application may seed.
_counter = itertools.count()  # Advancing it is atomic.
_prefix = ""


def new_decision_id(trace: str) -> str:
    return f"{_prefix}{next(_counter)}{trace}"


def _reseed() -> None:
    global _prefix
    _prefix = secrets.token_hex(12)  # 96 bits: a billion processes collide with a chance of 1e-11.
    GENERATOR.seed()


_reseed()
os.register_at_fork(after_in_child=_reseed)
