"""What a server knows, in memory. Select reads nothing else."""

import time
from collections.abc import Iterable, Mapping

import msgspec
import xxhash

from selector.bandit.belief import Belief
from selector.errors import NotFound, Unavailable
from selector.experiment import Experiment
from selector.policy.choice import Policy
from selector.policy.document import build_document


class Published(msgspec.Struct):
    """A policy document as JSON. Every server gives the same document the same tag."""

    etag: str
    document: msgspec.Raw


class Snapshot:
    """A change only drops a policy. Its next use rebuilds it, so no refresh stalls the requests."""

    def __init__(self) -> None:
        self.experiments: dict[str, Experiment] = {}
        self.beliefs: dict[str, Belief] = {}
        self.policies: dict[str | int, Policy] = {}
        self.refreshed_at: float | None = None  # When the beliefs were last known to be current.
        self.changes = 0
        self.building_s = 0.0  # Time spent on building policies, in all.
        self._ramps: dict[str, float] = {}
        self._published: dict[str, Published] = {}

    @property
    def ready(self) -> bool:
        return self.refreshed_at is not None

    @property
    def age_s(self) -> float | None:
        return None if self.refreshed_at is None else max(time.time() - self.refreshed_at, 0)

    def update(self, experiments: Iterable[Experiment]) -> None:
        """The control log and Redis both bring experiments, in either order: the newest stays."""
        for experiment in experiments:
            known = self.experiments.get(experiment.name)
            if known is None or _recency(known) < _recency(experiment):
                self.experiments[experiment.name] = experiment
                self._drop(experiment.name)

    def learn(self, beliefs: Mapping[str, Belief], now: float) -> None:
        self.beliefs.update(beliefs)
        self.refreshed_at = now
        for name in beliefs:
            self._drop(name)

    def advance_ramps(self, now: float) -> None:
        for name in [name for name, moves_at in self._ramps.items() if moves_at <= now]:
            del self._ramps[name]
            self._drop(name)

    def experiment(self, name: str) -> Experiment:
        if name in self.experiments:
            return self.experiments[name]
        self.require_ready()
        raise unknown_experiment(name)

    def require_ready(self) -> None:
        if not self.ready:
            raise Unavailable("this server has no snapshot yet: it cannot read Redis", "not_ready")

    def policy(self, name: str) -> Policy:
        return self.policies.get(name) or self._build(self.experiment(name))

    def published(self, name: str) -> Published:
        if name not in self._published:
            text = msgspec.json.encode(self.policy(name).document)
            etag = f'"{xxhash.xxh3_128_hexdigest(text)}"'
            self._published[name] = Published(etag, msgspec.Raw(text))
        return self._published[name]

    def _build(self, experiment: Experiment) -> Policy:
        started = time.perf_counter()
        document = build_document(experiment, self.beliefs.get(experiment.name), time.time())
        policy = self.policies[experiment.name] = Policy(document)
        if document.refresh_at is not None:
            self._ramps[experiment.name] = document.refresh_at
        self.building_s += time.perf_counter() - started
        return policy

    def _drop(self, name: str) -> None:
        self.policies.pop(name, None)
        self._published.pop(name, None)
        self.changes += 1


def unknown_experiment(name: str) -> NotFound:
    return NotFound(f"there is no experiment {name!r}", "unknown_experiment")


def _recency(experiment: Experiment) -> tuple[float, int]:
    # A snapshot file can outlive an installation, whose successor counts revisions afresh.
    return experiment.created_at, experiment.revision
