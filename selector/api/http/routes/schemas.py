"""The API's description of itself, and of the messages on the topics."""

from typing import Any

import msgspec
from litestar import get
from litestar.di import NamedDependency as Inject
from litestar.params import FromPath

from selector.analysis.report import Report
from selector.api.access import Tokens
from selector.api.http.routes.dependencies import AnyRequest
from selector.api.http.routes.openapi import openapi_document
from selector.errors import NotFound
from selector.events.schema import Click, Impression, OutcomeEvent
from selector.experiments.experiment import Spec
from selector.kafka.messages import Alert, DeadLetter
from selector.policy.schema import PolicyDocument

SCHEMAS = {
    "impression": Impression,
    "click": Click,
    "outcome": OutcomeEvent,
    "report": Report,
    "alert": Alert,
    "dead-letter": DeadLetter,
    "experiment": Spec,
    "policy": PolicyDocument,
}


@get("/openapi.json")
async def openapi(tokens: Inject[Tokens], request: AnyRequest) -> dict[str, Any]:
    """This document. It asks for the tokens that this server does."""
    return openapi_document(request.app, tokens)


@get("/v1/schemas/{name:str}", names=list(SCHEMAS))
async def schema(name: FromPath[str]) -> dict[str, Any]:
    """The JSON Schema of a message."""
    if name not in SCHEMAS:
        raise NotFound(f"there is no schema {name!r}; there are {', '.join(SCHEMAS)}")
    dialect = "https://json-schema.org/draft/2020-12/schema"
    return {"$schema": dialect, **msgspec.json.schema(SCHEMAS[name])}


handlers = [openapi, schema]
