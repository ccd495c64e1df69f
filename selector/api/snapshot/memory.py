"""What a server knows, in memory. Select reads nothing else."""

import asyncio
import time
from collections.abc import Iterable, Mapping

import msgspec
import xxhash

from selector.bandit.belief import Belief
from selector.errors import NotFound, Unavailable
from selector.experiments.experiment import Experiment
from selector.policy.choice import Policy
from selector.policy.document import build_document

_LARGE_BYTES = 8 * 5000  # Of rates: 50 arms of 100 replicates, which take about half a millisecond.


class EncodedPolicy(msgspec.Struct):
    """A policy document as JSON. Every server gives the same document the same tag."""

    etag: str
    document: msgspec.Raw


class Snapshot:
    """Policies are a cache: a change invalidates one, and its next use rebuilds it.

    When a belief or a ramp changes a large policy, it is rebuilt in a thread and the stale one
    serves meanwhile (stale-while-revalidate). An operator's change always applies at once.
    """

    def __init__(self) -> None:
        self.experiments: dict[str, Experiment] = {}
        self.beliefs: dict[str, Belief] = {}
        self.policies: dict[str | int, Policy] = {}
        self.refreshed_at: float | None = None  # When the beliefs were last known to be current.
        self.changes = 0  # Rises with every change, so that others can tell that there was one.
        self._stale: dict[str, None] = {}  # An ordered set, oldest first.
        self._ramps: dict[str, float] = {}  # When each ramp takes its next step.
        self._encoded: dict[str, EncodedPolicy] = {}

    @property
    def ready(self) -> bool:
        return self.refreshed_at is not None

    @property
    def age_s(self) -> float | None:
        return None if self.refreshed_at is None else max(time.time() - self.refreshed_at, 0)

    def update_experiments(self, experiments: Iterable[Experiment]) -> None:
        """The control log and Redis both bring experiments, in either order: the newest stays."""
        for experiment in experiments:
            known = self.experiments.get(experiment.name)
            if known is None or _recency(known) < _recency(experiment):
                self.experiments[experiment.name] = experiment
                self._drop(experiment.name)
                self.changes += 1

    def update_beliefs(self, beliefs: Mapping[str, Belief], now: float) -> None:
        self.beliefs.update(beliefs)
        self.refreshed_at = now
        self.changes += len(beliefs)
        for name in beliefs:
            self._invalidate(name)

    def advance_ramps(self, now: float) -> None:
        for name in [name for name, moves_at in self._ramps.items() if moves_at <= now]:
            del self._ramps[name]
            self._invalidate(name)

    async def rebuild_one(self) -> float:
        """Replaces the large policy that has waited longest. Returns the CPU time that it took."""
        if not self._stale:
            return 0
        name = next(iter(self._stale))
        del self._stale[name]
        experiment, old = self.experiments[name], self.policies[name]
        policy, spent_s = await asyncio.to_thread(_timed_build, experiment, self.beliefs.get(name))
        if self.policies.get(name) is old:  # Unless an operator has changed it meanwhile.
            self._install(name, policy)
        return spent_s

    def experiment(self, name: str) -> Experiment:
        if name in self.experiments:
            return self.experiments[name]
        self.require_ready()
        raise unknown_experiment(name)

    def require_ready(self) -> None:
        if not self.ready:
            raise Unavailable("this server has no snapshot yet: it cannot read Redis", "not_ready")

    def policy(self, name: str) -> Policy:
        if name not in self.policies:
            self._install(name, _build(self.experiment(name), self.beliefs.get(name)))
        return self.policies[name]

    def encoded(self, name: str) -> EncodedPolicy:
        if name not in self._encoded:
            text = msgspec.json.encode(self.policy(name).document)
            etag = f'"{xxhash.xxh3_128_hexdigest(text)}"'
            self._encoded[name] = EncodedPolicy(etag, msgspec.Raw(text))
        return self._encoded[name]

    def _install(self, name: str, policy: Policy) -> None:
        self.policies[name] = policy
        self._encoded.pop(name, None)
        if policy.document.refresh_at is not None:
            self._ramps[name] = policy.document.refresh_at

    def _invalidate(self, name: str) -> None:
        if name in self.policies and len(self.policies[name].document.rates.data) > _LARGE_BYTES:
            self._stale[name] = None
        else:
            self._drop(name)

    def _drop(self, name: str) -> None:
        for cache in (self.policies, self._encoded, self._stale):
            cache.pop(name, None)


def _build(experiment: Experiment, belief: Belief | None) -> Policy:
    return Policy(build_document(experiment, belief, time.time()))


def _timed_build(experiment: Experiment, belief: Belief | None) -> tuple[Policy, float]:
    started = time.thread_time()
    return _build(experiment, belief), time.thread_time() - started


def unknown_experiment(name: str) -> NotFound:
    return NotFound(f"there is no experiment {name!r}", "unknown_experiment")


def _recency(experiment: Experiment) -> tuple[float, int]:
    # A snapshot file can outlive an installation, whose successor counts revisions afresh.
    return experiment.created_at, experiment.revision
