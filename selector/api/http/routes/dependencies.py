"""What handlers ask for by name, and the guard that reads a route's `role`."""

import re
from typing import Any

from litestar import MediaType, Request, Response
from litestar.connection import ASGIConnection
from litestar.handlers import BaseRouteHandler
from litestar.params import FromPath, FromQuery

from selector.api.access import Caller, Role, Tokens
from selector.api.admin_service import ChangeRequest
from selector.api.http.bodies import decode_listing_errors, read_body
from selector.errors import AdpickError

AnyRequest = Request[Any, Any, Any]

EXPERIMENT = "/v1/experiments/{name:str}"
IF_MATCH = r'^(?:\*|(?:W/)?"?([0-9]{1,18})"?)$'  # `*` or a revision. 18 digits fit 64 bits.


class _NotJson(AdpickError):
    status = 415
    code = "unsupported_media_type"


def check_role(
    tokens: Tokens, connection: ASGIConnection[Any, Any, Any, Any], handler: BaseRouteHandler
) -> None:
    """Also holds a token to its scope, on every route of an experiment."""
    if role := needed_role(handler.opt.get("role"), str(connection.scope.get("method"))):
        caller = tokens.check(role, dict(connection.scope["headers"]).get(b"authorization"))
        connection.state.caller = caller
        if connection.scope["path_template"].startswith("/v1/experiments/{name}"):
            caller.require(connection.path_params["name"])


def needed_role(role: Role | None, method: str) -> Role | None:
    """Whatever a client may read, any token may."""
    return "viewer" if role == "client" and method.upper() == "GET" else role


async def provide_caller(request: AnyRequest) -> Caller:
    caller: Caller = request.state.caller
    return caller


async def json_body(request: AnyRequest) -> bytes:
    """Requires JSON's content type, which a page cannot send to another site without CORS."""
    body = await read_body(dict(request.scope["headers"]), request.receive)
    content_type = request.content_type[0].lower()
    if (body or content_type) and content_type != "application/json":
        raise _NotJson("send the body as JSON, with 'Content-Type: application/json'")
    return body


async def provide_json(request: AnyRequest) -> Any:
    kind = request.route_handler.parsed_fn_signature.parameters["json"].annotation
    return decode_listing_errors(kind, await json_body(request) or b"{}")


async def provide_change(
    request: AnyRequest, name: FromPath[str], dry_run: FromQuery[bool] = False
) -> ChangeRequest:
    if unknown := set(request.query_params) - {"dry_run"}:
        # A misspelt dry run must not turn into a real one.
        raise AdpickError(f"unknown query parameter {min(unknown)!r}: only dry_run is taken")
    tag = request.headers.get("if-match")
    if not (found := re.fullmatch(IF_MATCH, "*" if tag is None else tag)):
        raise AdpickError('If-Match takes a revision, such as "3"')
    action = request.route_handler.handler_name
    return ChangeRequest(name, action, int(found[1]) if found[1] else None, tag == "*", dry_run)


def with_etag(content: Any, revision: int) -> Response[Any]:
    return Response(content, headers={"etag": f'"{revision}"'}, media_type=MediaType.JSON)
