"""What a server knows, in memory. Select reads nothing else."""

import asyncio
import time
from collections import OrderedDict
from collections.abc import Iterable, Mapping

import msgspec
import xxhash

from selector.api.snapshot.directory import Directory
from selector.bandit.belief import Belief
from selector.errors import NotFound, Unavailable
from selector.experiments.experiment import Experiment
from selector.policy.choice import Policy
from selector.policy.document import build_document
from selector.store.beliefs import Beliefs
from selector.store.feed import TOMBSTONE_S, Flags

_LARGE_BYTES = 8 * 5000  # Of rates: 50 arms of 100 replicates, which take about half a millisecond.
_CACHE_BYTES = 56 * 2**20  # Of policies: some 2,000 with seven arms.
_POLICY_BYTES, _COPIES = 6000, 4  # A policy's size: its objects, and copies of its arrays.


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
        self.beliefs = Beliefs()
        self.directory = Directory()
        self.policies: dict[str | int, Policy] = {}
        self.refreshed_at: float | None = None  # When the beliefs were last known to be current.
        self.changes = 0  # Rises with every change, so that others can tell that there was one.
        self._stale: dict[str, None] = {}  # An ordered set, oldest first.
        self._ramps: dict[str, float] = {}  # When each ramp takes its next step.
        self._encoded: dict[str, EncodedPolicy] = {}
        self._etags: dict[str, str] = {}  # They outlive eviction, though not a change.
        self._sizes: OrderedDict[str, int] = OrderedDict()  # Of the policies, oldest first.
        self._cached_bytes = 0
        self._flags: dict[str, Flags] = {}
        self._tombstones: OrderedDict[str, Experiment] = OrderedDict()  # Oldest first.

    @property
    def ready(self) -> bool:
        return self.refreshed_at is not None

    @property
    def age_s(self) -> float | None:
        return None if self.refreshed_at is None else max(time.time() - self.refreshed_at, 0)

    def update_experiments(self, experiments: Iterable[Experiment], shared: bool = False) -> None:
        """The control log and Redis both bring experiments, in either order: the newest stays.

        `shared` objects are kept elsewhere in any case, so they also replace equal ones.
        """
        for experiment in experiments:
            name = experiment.name
            known = self.experiments.get(name) or self._tombstones.get(name)
            if known is None or known.version < experiment.version:
                self._replace(known, experiment)
            elif shared and known.version == experiment.version and not known.deleted:
                self.experiments[name] = experiment

    def update_beliefs(self, beliefs: Beliefs, now: float) -> None:
        for name, belief in beliefs.encoded.items():
            if name not in self._tombstones and self.beliefs.encoded.get(name) != belief:
                self.beliefs.encoded[name] = belief
                self.changes += 1
                self._invalidate(name)
        self.refreshed_at = now

    def update_flags(self, flags: Mapping[str, Flags]) -> None:
        for name in flags.keys() & self.experiments.keys():
            experiment = self.experiments[name]
            self._flags[experiment.name] = flags[name]  # With no second copy of the name.
            self.directory.put(experiment, flags[name])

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
            self._encoded[name], self._etags[name] = EncodedPolicy(etag, msgspec.Raw(text)), etag
        return self._encoded[name]

    def etag(self, name: str) -> str:
        return self._etags.get(name) or self.encoded(name).etag

    def tombstone(self, name: str) -> Experiment | None:
        return self._tombstones.get(name)

    def _replace(self, known: Experiment | None, experiment: Experiment) -> None:
        name = experiment.name
        self._drop(name)
        self.changes += 1
        if experiment.deleted or (known and known.created_at != experiment.created_at):
            for table in (self.experiments, self.beliefs.encoded, self._flags, self._tombstones):
                table.pop(name, None)
            self.directory.remove(name)
        if experiment.deleted:
            self._bury(experiment)
        else:
            self.experiments[name] = experiment
            self.directory.put(experiment, self._flags.get(name, Flags()))

    def _bury(self, tombstone: Experiment) -> None:
        tombstones = self._tombstones
        tombstones[tombstone.name] = tombstone
        while next(iter(tombstones.values())).changed_at < tombstone.changed_at - TOMBSTONE_S:
            tombstones.popitem(last=False)

    def _install(self, name: str, policy: Policy) -> None:
        """When the cache is full the oldest goes, so that a hit need keep no record of itself."""
        self._cached_bytes -= self._sizes.pop(name, 0)
        document = policy.document
        arrays = len(document.rates.data) + (len(document.models.data) if document.models else 0)
        size = _POLICY_BYTES + _COPIES * arrays
        while self._sizes and self._cached_bytes + size > _CACHE_BYTES:
            oldest = next(iter(self._sizes))
            (self._drop if oldest in self._stale else self._evict)(oldest)
        self.policies[name], self._sizes[name] = policy, size
        self._cached_bytes += size
        self._encoded.pop(name, None)
        self._etags.pop(name, None)
        if document.refresh_at is not None:
            self._ramps[name] = document.refresh_at

    def _evict(self, name: str) -> None:
        self.policies.pop(name, None)
        self._encoded.pop(name, None)
        self._cached_bytes -= self._sizes.pop(name, 0)

    def _invalidate(self, name: str) -> None:
        if name in self.policies and len(self.policies[name].document.rates.data) > _LARGE_BYTES:
            self._stale[name] = None
        else:
            self._drop(name)

    def _drop(self, name: str) -> None:
        for cache in (self._etags, self._stale, self._ramps):
            cache.pop(name, None)
        self._evict(name)


def _build(experiment: Experiment, belief: Belief | None) -> Policy:
    return Policy(build_document(experiment, belief, time.time()))


def _timed_build(experiment: Experiment, belief: Belief | None) -> tuple[Policy, float]:
    started = time.thread_time()
    return _build(experiment, belief), time.thread_time() - started


def unknown_experiment(name: str) -> NotFound:
    return NotFound(f"there is no experiment {name!r}", "unknown_experiment")
