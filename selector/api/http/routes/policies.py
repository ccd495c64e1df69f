"""Policy documents, for clients that choose locally."""

from typing import Any

from litestar import MediaType, Response, get, post
from litestar.di import NamedDependency as Inject
from litestar.params import FromPath

from selector.api.access import Caller
from selector.api.adoption import Adopter
from selector.api.http.routes.dependencies import EXPERIMENT, AnyRequest
from selector.api.select_service import TimeSlice
from selector.api.snapshot.memory import Snapshot
from selector.errors import AdpickError
from selector.policy.document import build_document
from selector.policy.schema import (
    PolicyDocument,
    PolicyQuery,
    PolicyUpdates,
    Refusal,
    TaggedDocument,
)

_DELETED = '"deleted"'


@get(f"{EXPERIMENT}/policy", role="client", response_type=PolicyDocument, cached=True)
async def policy(
    snapshot: Inject[Snapshot], name: FromPath[str], request: AnyRequest
) -> Response[bytes]:
    """What a client needs to choose locally."""
    snapshot.require_ready()  # A client's old policy is better than one with no beliefs.
    encoded = snapshot.encoded(name)
    headers = {"etag": encoded.etag, "cache-control": "no-cache"}
    if encoded.etag in request.headers.get("if-none-match", ""):
        return Response(b"", status_code=304, headers=headers)
    return Response(bytes(encoded.document), headers=headers, media_type=MediaType.JSON)


@post("/v1/policies", status_code=200, role="client", response_type=PolicyUpdates)
async def policies(
    snapshot: Inject[Snapshot],
    adopter: Inject[Adopter],
    caller: Inject[Caller],
    json: Inject[PolicyQuery],
) -> PolicyUpdates:
    """The documents of many experiments, leaving out those that the client has."""
    snapshot.require_ready()
    updates, time_slice = PolicyUpdates([], []), TimeSlice()
    for name, etag in json.etags.items():
        await time_slice.pause_if_over()
        try:
            caller.require(name)
            if adopter.has_template(name):
                updates.templated.append(name)
                adopter.adopt(name, json.arms.get(name, ()), caller.name)
        except AdpickError as error:
            updates.refused[name] = Refusal.of(error)
        if not caller.allows(name):
            updates.unknown.append(name)
        elif provisional := adopter.provisional(name):
            updates.changed.append(TaggedDocument("", provisional.document))
        else:
            _add_stored(updates, snapshot, name, etag)
    return updates


def _add_stored(updates: PolicyUpdates, snapshot: Snapshot, name: str, etag: str) -> None:
    """A client that holds a deleted experiment is first told that it is archived."""
    changed: list[Any] = updates.changed  # A stored document is sent as it was encoded.
    if name in snapshot.experiments:
        if snapshot.etag(name) != etag:
            changed.append(snapshot.encoded(name))
    elif (tombstone := snapshot.tombstone(name)) and etag not in ("", _DELETED):
        changed.append(TaggedDocument(_DELETED, build_document(tombstone, None, 0)))
    else:
        updates.unknown.append(name)


handlers = [policy, policies]
