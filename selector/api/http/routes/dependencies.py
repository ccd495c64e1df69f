"""What handlers ask for by name, and the guard that reads a route's `role`."""

import re
from typing import Any

from litestar import MediaType, Request, Response
from litestar.connection import ASGIConnection
from litestar.handlers import BaseRouteHandler
from litestar.params import FromPath, FromQuery

from selector.api.admin_service import IF_MATCH, Terms
from selector.api.http.bodies import decode_thoroughly, read_body
from selector.errors import AdpickError

AnyRequest = Request[Any, Any, Any]

EXPERIMENT = "/v1/experiments/{name:str}"


class _NotJson(AdpickError):
    status = 415
    code = "unsupported_media_type"


def check_role(connection: ASGIConnection[Any, Any, Any, Any], handler: BaseRouteHandler) -> None:
    if role := handler.opt.get("role"):
        authorization = dict(connection.scope["headers"]).get(b"authorization")
        connection.app.state.service.tokens.check(role, authorization)


async def json_body(request: AnyRequest) -> bytes:
    """A page cannot send this content type to another site unless that site agrees to it."""
    body = await read_body(dict(request.scope["headers"]), request.receive)
    content_type = request.content_type[0].lower()
    if (body or content_type) and content_type != "application/json":
        raise _NotJson("send the body as JSON, with 'Content-Type: application/json'")
    return body


async def provide_given(request: AnyRequest) -> Any:
    kind = request.route_handler.parsed_fn_signature.parameters["given"].annotation
    return decode_thoroughly(kind, await json_body(request) or b"{}")


async def provide_terms(
    request: AnyRequest, name: FromPath[str], dry_run: FromQuery[bool] = False
) -> Terms:
    if unknown := set(request.query_params) - {"dry_run"}:
        # A misspelt dry run must not turn into a real one.
        raise AdpickError(f"unknown query parameter {min(unknown)!r}: only dry_run is taken")
    tag = request.headers.get("if-match")
    if tag is None:
        return Terms(name, None, False, dry_run)
    if not (found := re.fullmatch(IF_MATCH, tag)):
        raise AdpickError('If-Match takes a revision, such as "3"')
    return Terms(name, int(found[1]) if found[1] else None, tag == "*", dry_run)


def revised(content: Any, revision: int) -> Response[Any]:
    return Response(content, headers={"etag": f'"{revision}"'}, media_type=MediaType.JSON)
