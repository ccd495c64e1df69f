"""Policy documents, for clients that choose locally."""

import asyncio
from typing import Any

from litestar import MediaType, Response, get, post
from litestar.di import NamedDependency as Given
from litestar.params import FromPath

from selector.api.http.routes.dependencies import EXPERIMENT, AnyRequest
from selector.api.service import Service
from selector.policy.schema import PolicyDocument, PolicyQuery, PolicyUpdates


@get(f"{EXPERIMENT}/policy", role="client", replies=PolicyDocument, cached=True)
async def policy(
    service: Given[Service], name: FromPath[str], request: AnyRequest
) -> Response[bytes]:
    """What a client needs to choose locally."""
    service.snapshot.require_ready()  # A client's old policy is better than one that knows nothing.
    published = service.snapshot.published(name)
    headers = {"etag": published.etag, "cache-control": "no-cache"}
    if published.etag in request.headers.get("if-none-match", ""):
        return Response(b"", status_code=304, headers=headers)
    return Response(bytes(published.document), headers=headers, media_type=MediaType.JSON)


@post("/v1/policies", status_code=200, role="client", replies=PolicyUpdates)
async def policies(service: Given[Service], given: Given[PolicyQuery]) -> dict[str, Any]:
    """The documents of many experiments, leaving out those that the client has."""
    snapshot = service.snapshot
    snapshot.require_ready()
    changed, unknown = [], []
    for name, etag in given.etags.items():
        if name not in snapshot.experiments:
            unknown.append(name)
        elif (published := snapshot.published(name)).etag != etag:
            changed.append(published)
            await asyncio.sleep(0)  # It may have been built just now.
    return {"changed": changed, "unknown": unknown}


handlers = [policy, policies]
