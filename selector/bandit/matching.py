"""Probability matching (Scott, 2010): from each arm's rates to its exact share of the traffic.

Every function takes any leading axes, so that a simulation can pass all its runs at once.
"""

import functools

import numpy as np

from selector.bandit.arrays import Flags, Floats, Ints

DEFAULT_FLOOR_TOTAL = 0.005
"""Without a `floor`, each of K arms gets at least this much of the traffic divided by K."""

_NEGLIGIBLE = 1e-18  # Below the rounding error of a probability.
MAX_NODES = 32  # Of the quadrature that breaks ties.


def shares(
    rates: Floats,
    measuring: Flags,
    *,
    floor: float | None,
    epsilon: Floats | float = 0.0,
    caps: Floats | None = None,
) -> Floats:
    """Each arm's chance of getting a request. Arms still measuring stay out of the draw."""
    wins, drawn = np.ones(measuring.shape), ~measuring.all(axis=-1)
    if drawn.any():
        wins[drawn] = win_chances(np.where(measuring[..., None], -np.inf, rates)[drawn])
    return spread(wins, measuring, floor=floor, epsilon=epsilon, caps=caps)


def spread(
    wins: Floats,
    measuring: Flags,
    *,
    floor: float | None,
    epsilon: Floats | float = 0.0,
    caps: Floats | None = None,
) -> Floats:
    """Traffic in proportion to `wins`, but 1/K while measuring, at least `floor`, at most `caps`.

    A cap outranks the floor and the forced share. Caps that add up to less than one are scaled up.
    """
    arms = wins.shape[-1]
    upper = np.ones(arms) if caps is None else _normalized_up(caps + _NEGLIGIBLE)
    lower = np.minimum(np.where(measuring, 1 / arms, floor_for(floor, arms)), upper)
    # What caps turn away goes to arms that never win, and only then to those still measuring.
    weights = _normalized(np.where(measuring, _NEGLIGIBLE**2, wins + _NEGLIGIBLE))
    if np.any(epsilon):
        even = _normalized(np.where(measuring, _NEGLIGIBLE, 1.0))
        weights = np.add((1 - epsilon) * weights, epsilon * even)
    return _fill(weights, lower, upper)


def with_watch(first: Ints, caps: Floats, watch: float) -> Floats:
    """After a verdict: rivals share `watch` evenly within their caps; `first` gets the rest."""
    rivals = np.arange(caps.shape[-1]) != first[..., None]
    watched = rivals * np.minimum(watch / max(caps.shape[-1] - 1, 1), caps)
    return np.asarray(np.where(rivals, watched, 1 - watched.sum(axis=-1, keepdims=True)))


def floor_for(floor: float | None, arms: int) -> float:
    return DEFAULT_FLOOR_TOTAL / arms if floor is None else min(floor, 1 / arms)


def win_chances(rates: Floats) -> Floats:
    """[..., K]: the chance of being largest when one of each arm's R rates is drawn.

    Going down all the rates, the q-th smallest of an arm is the largest drawn if nothing above it
    was drawn and it is the one drawn of the q that its arm has left. Ties are broken at random.
    """
    arms, replicates = rates.shape[-2:]
    flat = np.sort(rates, axis=-1).reshape(-1, arms * replicates)
    order = _highest_first(flat, replicates)
    hazards = np.tile(1 / np.arange(1, replicates + 1), arms).take(order)
    places = order + np.arange(0, flat.size, flat.shape[-1])[:, None]
    owners, values = places // replicates, flat.take(places)
    reached = np.ones(order.shape)
    np.cumprod(1 - hazards[:, :-1], axis=-1, out=reached[:, 1:])
    wins = reached * hazards
    repeats = np.zeros(order.shape, np.bool_)
    np.equal(values[:, 1:], values[:, :-1], out=repeats[:, 1:])
    if (repeats[:, 1:] & (wins[:, :-1] > _NEGLIGIBLE)).any():
        tied = np.flatnonzero(repeats | np.roll(repeats, -1))
        parts = (part.take(tied) for part in (owners, wins, hazards))
        wins.put(tied, _share_ties(~repeats.take(tied), *parts))
    totals = np.bincount(owners.ravel(), wins.ravel(), len(flat) * arms)
    return totals.reshape(rates.shape[:-1]).astype(np.float64, copy=False)


def _highest_first(flat: Floats, replicates: int) -> Ints:
    """The places of each row's rates, from the top down to where none has a chance to speak of.

    Every rate passed is drawn with a chance of at least 1/R, and e^-42 is negligible.
    """
    depth = 42 * replicates
    if flat.shape[-1] <= 2 * depth:
        return np.argsort(flat, axis=-1, kind="stable")[:, ::-1]
    high = flat >= np.partition(flat, -depth, axis=-1)[:, -depth, None]
    order = np.argsort(np.where(high, flat, -np.inf), axis=-1, kind="stable")
    return order[:, ::-1][:, : high.sum(axis=-1).max()]


def _share_ties(opens: Flags, owners: Ints, wins: Floats, hazards: Floats) -> Floats:
    """Shares out the wins of each run of equal rates; `opens` marks where a run begins."""
    runs = np.cumsum(opens) - 1
    totals = np.bincount(runs, wins)
    firsts = np.flatnonzero(opens | (np.diff(owners, prepend=-1) != 0))
    chances = np.diff(firsts, append=len(opens)) * hazards[firsts]
    matters = totals[runs[firsts]] > _NEGLIGIBLE
    firsts, chances = firsts[matters], chances[matters]
    shared = np.zeros_like(wins)
    shared[firsts] = totals[runs[firsts]] * _tie_breaks(chances, opens[firsts])
    return shared


def _tie_breaks(chances: Floats, opens: Flags) -> Floats:
    """Each arm's part of a tie that it joins with chance x: x ∫ Π (1 − t x') dt over its rivals.

    Gauss-Legendre quadrature is exact for ties of up to 64 arms, and close and fair beyond.
    """
    runs = np.cumsum(opens) - 1
    nodes, weights = quadrature(min(int(np.bincount(runs).max()) // 2 + 1, MAX_NODES))
    logs = np.log1p(-chances[:, None] * nodes)
    rivals = np.add.reduceat(logs, np.flatnonzero(opens))[runs] - logs
    parts: Floats = chances * (np.exp(rivals) @ weights)
    parts /= np.bincount(runs, parts)[runs]
    return parts


@functools.cache
def quadrature(points: int) -> tuple[Floats, Floats]:
    """Gauss-Legendre nodes and weights for an integral from 0 to 1."""
    nodes, weights = np.polynomial.legendre.leggauss(points)
    return (nodes + 1) / 2, weights / 2


def _fill(weights: Floats, lower: Floats, upper: Floats) -> Floats:
    """The multiple of `weights` that sums to one once clipped (Bitran and Hax, 1981)."""
    held = np.zeros(weights.shape)
    while True:
        free = weights.sum(axis=-1, keepdims=True)
        left = 1 - held.sum(axis=-1, keepdims=True)
        wanted = weights / np.where(free > 0, free, 1) * left
        moves = np.where(weights > 0, np.clip(wanted, lower, upper) - wanted, 0)
        # Arms on the side that is overstepped more stay at their bound in the answer.
        settled = np.where(moves.sum(axis=-1, keepdims=True) >= 0, moves > 0, moves < 0)
        if not settled.any():
            return _normalized(held + wanted)
        held = np.where(settled, np.where(moves > 0, lower, upper), held)
        weights = np.where(settled, 0, weights)


def _normalized(weights: Floats) -> Floats:
    return np.asarray(weights / weights.sum(axis=-1, keepdims=True))


def _normalized_up(caps: Floats) -> Floats:
    return np.asarray(caps / np.minimum(caps.sum(axis=-1, keepdims=True), 1))
