"""Puts the ASGI app together."""

import functools
from http import HTTPStatus
from typing import Any

from litestar import Litestar, Response
from litestar.datastructures import State
from litestar.exceptions import HTTPException

from selector.api.dashboard import routes as dashboard
from selector.api.http.routes import changes, events, experiments, monitoring, policies, schemas
from selector.api.http.routes.dependencies import (
    AnyRequest,
    check_role,
    provide_given,
    provide_terms,
)
from selector.api.http.select_app import Front, failure
from selector.api.options import ServeOptions
from selector.api.service import Service
from selector.errors import AdpickError
from selector.settings import Settings

# No other site may frame the dashboard, or have a reply read as anything but its declared type.
_HEADERS = {"x-frame-options": "DENY", "x-content-type-options": "nosniff"}


def create_app(settings: Settings, options: ServeOptions) -> Front:
    service = Service(settings, options)

    async def provide_service() -> Service:
        return service

    modules = (experiments, changes, events, monitoring, policies, schemas, dashboard)
    rest = Litestar(
        [handler for module in modules for handler in module.handlers],
        dependencies={"service": provide_service, "given": provide_given, "terms": provide_terms},
        guards=[check_role],
        exception_handlers={Exception: functools.partial(_refuse, service)},
        lifespan=[service.running()],
        state=State({"service": service}),
        response_headers=_HEADERS,
        openapi_config=None,
        logging_config=None,
    )
    return Front(service, rest)


def _refuse(service: Service, request: AnyRequest, error: Exception) -> Response[Any]:
    headers = {}
    if isinstance(error, HTTPException) and error.status_code < 500:
        headers = error.headers or {}
        error = _from_framework(request, error)
    error = failure(error)
    if error.status == 401:
        headers = {"www-authenticate": "Bearer"}
    return Response(service.meter.refusal(error), status_code=error.status, headers=headers)


def _from_framework(request: AnyRequest, error: HTTPException) -> AdpickError:
    status = HTTPStatus(error.status_code)
    faults = error.extra if isinstance(error.extra, list) else []
    detail = "; ".join(f"{fault['key']}: {fault['message']}" for fault in faults) or error.detail
    code = None if status is HTTPStatus.BAD_REQUEST else status.name.lower()
    refusal = AdpickError(f"{request.method} {request.scope['path']}: {detail}", code)
    refusal.status = status.value
    return refusal
