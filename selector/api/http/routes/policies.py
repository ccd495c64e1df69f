"""Policy documents, for clients that choose locally."""

import asyncio
from typing import Any

from litestar import MediaType, Response, get, post
from litestar.di import NamedDependency as Inject
from litestar.params import FromPath

from selector.api.http.routes.dependencies import EXPERIMENT, AnyRequest
from selector.api.snapshot.memory import Snapshot
from selector.policy.schema import PolicyDocument, PolicyQuery, PolicyUpdates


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
async def policies(snapshot: Inject[Snapshot], json: Inject[PolicyQuery]) -> dict[str, Any]:
    """The documents of many experiments, leaving out those that the client has."""
    snapshot.require_ready()
    changed, unknown = [], []
    for name, etag in json.etags.items():
        if name not in snapshot.experiments:
            unknown.append(name)
        elif (encoded := snapshot.encoded(name)).etag != etag:
            changed.append(encoded)
            await asyncio.sleep(0)  # Building it may have been slow: let other requests run.
    return {"changed": changed, "unknown": unknown}


handlers = [policy, policies]
