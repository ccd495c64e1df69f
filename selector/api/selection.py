"""The select that HTTP and gRPC share: find the policy, choose, count."""

from collections.abc import Sized

from selector.api.metrics import Meter
from selector.api.snapshot.memory import Snapshot
from selector.errors import TooLarge
from selector.limits import MAX_BATCH
from selector.policy.messages import Decision, SelectRequest


class Selection:
    def __init__(self, snapshot: Snapshot, meter: Meter) -> None:
        self._snapshot = snapshot
        self._policies = snapshot.policies
        self._decisions = meter.decisions

    def select(self, request: SelectRequest) -> Decision:
        name = request.experiment
        decision = (self._policies.get(name) or self._snapshot.policy(str(name))).select(request)
        self._decisions[decision.experiment] += 1
        return decision


def check_batch(*lists: Sized) -> None:
    if (length := sum(map(len, lists))) > MAX_BATCH:
        raise TooLarge(f"a batch has at most {MAX_BATCH:,} entries, and this has {length:,}")
