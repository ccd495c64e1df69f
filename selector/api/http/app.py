"""Puts the ASGI app together."""

import functools
from http import HTTPStatus
from typing import Any

from litestar import Litestar, Response
from litestar.config.compression import CompressionConfig
from litestar.di import Provide
from litestar.exceptions import HTTPException

from selector.api.components import Components, ServeOptions
from selector.api.dashboard import routes as dashboard
from selector.api.errors import public_error
from selector.api.http.routes import changes, events, experiments, monitoring, policies, schemas
from selector.api.http.routes.dependencies import (
    AnyRequest,
    check_role,
    provide_caller,
    provide_change,
    provide_json,
)
from selector.api.http.select_app import SelectApp
from selector.api.metrics import ServerMetrics
from selector.errors import AdpickError
from selector.settings import Settings

# No other site may frame the dashboard, or have a reply read as anything but its declared type.
_HEADERS = {"x-frame-options": "DENY", "x-content-type-options": "nosniff"}
# The components that a handler may ask for by name.
_INJECTED = "admin adopter control metrics publisher refresher reporter snapshot store tokens"


def create_app(settings: Settings, options: ServeOptions) -> SelectApp:
    parts = Components(settings, options)
    injected = {name: _constant(getattr(parts, name)) for name in _INJECTED.split()}
    modules = (experiments, changes, events, monitoring, policies, schemas, dashboard)
    rest = Litestar(
        [handler for module in modules for handler in module.handlers],
        dependencies={
            **injected,
            "json": provide_json,
            "change": provide_change,
            "caller": provide_caller,
        },
        guards=[functools.partial(check_role, parts.tokens)],
        exception_handlers={Exception: functools.partial(_refuse, parts.metrics)},
        lifespan=[parts.running()],
        response_headers=_HEADERS,
        compression_config=CompressionConfig(
            "gzip", gzip_compress_level=1, minimum_size=2000, exclude="^/assets/|^/$"
        ),
        openapi_config=None,
        logging_config=None,
    )
    return SelectApp(parts.select_service, parts.tokens, parts.metrics, rest)


def _constant(value: object) -> Provide:
    return Provide(lambda: value, sync_to_thread=False)


def _refuse(metrics: ServerMetrics, request: AnyRequest, error: Exception) -> Response[Any]:
    headers = {}
    if isinstance(error, HTTPException) and error.status_code < 500:
        headers = error.headers or {}
        error = _from_litestar(request, error)
    error = public_error(error)
    if error.status == 401:
        headers = {"www-authenticate": "Bearer"}
    return Response(metrics.count_error(error), status_code=error.status, headers=headers)


def _from_litestar(request: AnyRequest, error: HTTPException) -> AdpickError:
    status = HTTPStatus(error.status_code)
    faults = error.extra if isinstance(error.extra, list) else []
    detail = "; ".join(f"{fault['key']}: {fault['message']}" for fault in faults) or error.detail
    code = None if status is HTTPStatus.BAD_REQUEST else status.name.lower()
    refusal = AdpickError(f"{request.method} {request.scope['path']}: {detail}", code)
    refusal.status = status.value
    return refusal
