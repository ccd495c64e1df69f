"""The policies that a client uses: fetched on first use, kept fresh, and dropped when idle."""

import copy
import logging
import re
import threading
import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import batched, islice

import msgspec

from selector.client.connection import Connection
from selector.errors import AdpickError, NotFound
from selector.limits import MAX_ARMS, MAX_BATCH, MAX_NAME_LENGTH
from selector.policy.choice import Policy
from selector.policy.schema import PolicyQuery, PolicyUpdates, TaggedDocument

log = logging.getLogger("adpick.client")

Arms = Sequence[str | int] | None

_TIMEOUT_S = 2.0  # Short, because an ad request waits for an experiment's first fetch.
_FETCHES = 2  # By callers, for a name that is refused. Then only the thread asks about it.
_REFUSED_IDLE_S = 10.0  # Short, because callers may make up any number of names.
_POLL_SIZE = MAX_BATCH // 10  # Names in one request, so that its reply comes within the timeout.
# One name that the server cannot read would fail the poll for all the others.
_is_name = re.compile(rf"[^\ud800-\udfff]{{1,{MAX_NAME_LENGTH}}}").fullmatch


@dataclass(slots=True)
class Entry:
    """What a client knows of one name."""

    name: str
    policy: Policy | None = None
    etag: str = ""
    refusal: AdpickError | None = None  # Why there is no policy, or it lacks arms.
    templated: bool = False
    fetches: int = 0
    used: bool = True  # Since the last poll, which turns it into a time.
    used_at: float = 0.0
    # Arms that requests list and the policy lacks, which a template may add:
    wanted: dict[str, None] = field(default_factory=dict)  # those to ask for next, in order,
    asked: set[str | int] = field(default_factory=set)  # and those that no caller waits for again.
    fetching: threading.Lock = field(default_factory=threading.Lock)

    def install(self, update: TaggedDocument) -> None:
        """Behind a balancer, the server that answers may lag the one that answered last."""
        if self.policy is None or update.document.recency >= self.policy.document.recency:
            self.policy, self.etag = Policy(update.document), update.etag
            names = [] if update.document.archived else [arm.name for arm in update.document.arms]
            self.asked.difference_update(names)
            if not update.etag:  # It is provisional, so they are asked for until they are stored.
                self.wanted.update(dict.fromkeys(names))

    def forget(self, refused: bool) -> None:
        """A policy that serves stays unless refused: this server may not have heard of it yet."""
        if self.policy and (refused or self.policy.document.archived):
            self.policy, self.etag = None, ""

    def lacking(self, arms: Sequence[str | int]) -> list[str]:
        return self.policy.lacking(arms) if self.policy else list(map(str, arms))

    def want(self, arms: list[str]) -> bool:
        """Notes them for the next request. True if the server was never asked for one."""
        self.wanted.update(dict.fromkeys(islice(arms, max(MAX_ARMS - len(self.wanted), 0))))
        return any(name not in self.asked and _is_name(name) for name in arms)

    def take_wanted(self) -> list[str | int]:
        wanted, self.wanted = self.wanted, {}
        if len(self.asked) > MAX_ARMS:
            self.asked.clear()
        return [name for name in list(wanted)[:MAX_ARMS] if _is_name(name)]


class PolicyCache:
    def __init__(
        self, connection: Connection, kept: Iterable[str], refresh_s: float, idle_s: float
    ) -> None:
        """The policies of `kept` are never dropped."""
        self.entries: dict[str | int, Entry] = {}
        self._kept = dict.fromkeys(kept)
        self._refresh_s = refresh_s
        self._idle_s = idle_s
        self._failure: AdpickError | None = None
        self._confirmed_at = time.monotonic()
        self.start(connection)

    def start(self, connection: Connection) -> None:
        """Also after a fork, which ends the thread and may leave a lock held."""
        self._connection = connection
        self._updating = threading.Lock()
        self._closed = threading.Event()
        for entry in self.entries.values():
            entry.fetching = threading.Lock()
        threading.Thread(target=self._poll, name="adpick-policies", daemon=True).start()

    def stop(self) -> None:
        self._closed.set()
        self.entries.clear()
        self._failure = None

    @property
    def age_s(self) -> float:
        return time.monotonic() - self._confirmed_at

    def load_kept(self) -> None:
        self._update_all([self._entry(name) for name in self._kept])
        for name in self._kept:
            self._answer(self._entry(name))

    def held(self, name: str, arms: Arms) -> Policy | None:
        """Never waits. None means that the caller should `fetch`."""
        entry = self.entries.get(name)
        if entry is None:
            return None
        entry.used = True
        if entry.templated and arms and (lacking := entry.lacking(arms)):
            if entry.want(lacking) and not self._failure:
                return None
            return self._answer(entry, arms)
        return entry.policy or (None if entry.fetches < _FETCHES else self._answer(entry))

    def fetch(self, name: str, arms: Arms) -> Policy:
        """While the server is failing, only the thread waits for it: callers go on at once."""
        if self._failure and name not in self.entries:
            return self._answer(Entry(name))
        entry = self._entry(name)
        with entry.fetching:  # Callers that miss together make one request.
            if policy := self.held(name, arms):
                return policy
            if not self._failure:
                entry.wanted = dict.fromkeys(map(str, arms or ()))
                self._try_update(entry)
        return self._answer(entry, arms)

    def _entry(self, name: str) -> Entry:
        if self._closed.is_set():
            raise AdpickError("the client is closed", "closed")
        if not _is_name(name):
            raise _unknown(name)
        return self.entries.setdefault(name, Entry(name))

    def _answer(self, entry: Entry, arms: Arms = None) -> Policy:
        """Arms that a template refuses fail the request only if no other can serve it."""
        policy = entry.policy
        if policy and not (entry.refusal and arms and len(policy.lacking(arms)) == len(arms)):
            return policy
        # Raising the same error again would grow its traceback.
        raise copy.copy(self._failure or entry.refusal or _unknown(entry.name))

    def _try_update(self, entry: Entry) -> None:
        try:
            self._update([entry])
        except AdpickError as error:
            if entry.policy is None:
                raise
            log.warning("adpick could not add arms to %r yet: %s", entry.name, error)
        entry.fetches += entry.policy is None

    def _poll(self) -> None:
        while not self._closed.wait(self._refresh_s):
            was_failing = self._failure is not None
            try:
                self._update_all(list(self.entries.values()))
                self._confirmed_at = time.monotonic()
                self._drop_idle(self._confirmed_at)
            except AdpickError as error:
                if not was_failing:
                    log.warning("adpick keeps choosing by the policies that it has: %s", error)
            except Exception:
                log.exception("adpick could not use a policy, and keeps the one that it has")

    def _drop_idle(self, now: float) -> None:
        """Only once the server has answered, since a dropped policy must be fetched again."""
        for entry in list(self.entries.values()):
            if entry.used or entry.name in self._kept:
                entry.used, entry.used_at = False, now
            elif now - entry.used_at > (self._idle_s if entry.policy else _REFUSED_IDLE_S):
                self.entries.pop(entry.name, None)

    def _update_all(self, entries: list[Entry]) -> None:
        for some in batched(entries, _POLL_SIZE, strict=False):
            self._update(some)

    def _update(self, entries: Sequence[Entry]) -> None:
        by_name = {entry.name: entry for entry in entries}
        arms = {entry.name: entry.take_wanted() for entry in entries if entry.wanted}
        body = msgspec.json.encode(PolicyQuery({each.name: each.etag for each in entries}, arms))
        try:
            updates: PolicyUpdates = self._connection.request(
                "POST", "/v1/policies", body, timeout_s=_TIMEOUT_S, reply_type=PolicyUpdates
            )
        except AdpickError as error:
            self._failure = error
            raise
        with self._updating:
            self._failure, templated = None, set(updates.templated)
            for name, entry in by_name.items():
                entry.templated = name in templated
                if entry.templated:
                    entry.asked.update(entry.lacking(arms.get(name, ())))
                if refusal := updates.refused.get(name):
                    entry.refusal = refusal.error()
                elif name in arms or not entry.templated:
                    entry.refusal = None
            for update in updates.changed:
                by_name[update.document.experiment].install(update)
            for name in updates.unknown:
                by_name[name].forget(name in updates.refused)


def _unknown(name: str) -> NotFound:
    return NotFound(f"there is no experiment {name!r}", "unknown_experiment")
