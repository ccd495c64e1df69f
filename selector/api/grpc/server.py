"""Select over gRPC, on the event loop and from the snapshot that HTTP uses.

grpcio's threaded server is faster, but a call holds one of its threads until its message arrives,
so a few callers that send nothing would starve the rest.
"""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from functools import partial

import grpc
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection

from selector.api.access import Caller, Tokens
from selector.api.errors import public_error
from selector.api.grpc.messages import ENTRY, SINGLE, read_batch
from selector.api.metrics import ServerMetrics
from selector.api.proto import adpick_v1_pb2 as pb
from selector.api.select_service import SelectService
from selector.errors import AdpickError
from selector.limits import MAX_BODY_BYTES

SERVICE_NAME = pb.DESCRIPTOR.services_by_name["Selector"].full_name

Context = grpc.aio.ServicerContext[bytes, bytes]

_STATUSES = {
    401: grpc.StatusCode.UNAUTHENTICATED,
    403: grpc.StatusCode.PERMISSION_DENIED,
    404: grpc.StatusCode.NOT_FOUND,
    409: grpc.StatusCode.FAILED_PRECONDITION,
    413: grpc.StatusCode.RESOURCE_EXHAUSTED,
    503: grpc.StatusCode.UNAVAILABLE,
}
_MAX_DETAILS_LENGTH = 500  # Percent-encoded, they must fit in a client's 8 KiB of trailers.
_DRAIN_S = 5  # For calls in flight at shutdown, after HTTP's own drain.
_READY_POLL_S = 0.05  # Only until the first snapshot.


class Servicer:
    """Requests arrive unparsed: the token is checked first, and bad bytes get our error."""

    def __init__(self, service: SelectService, tokens: Tokens, metrics: ServerMetrics) -> None:
        self._service = service
        self._tokens = tokens
        self._metrics = metrics
        self._latency = metrics.latencies["grpc"]

    def handler(self) -> grpc.GenericRpcHandler:
        methods: dict[str, grpc.RpcMethodHandler[bytes, bytes]] = {
            "Select": grpc.unary_unary_rpc_method_handler(partial(self._call, self._select)),
            "SelectBatch": grpc.unary_unary_rpc_method_handler(partial(self._call, self._batch)),
            "SelectStream": grpc.stream_stream_rpc_method_handler(self._stream),
        }
        return grpc.method_handlers_generic_handler(SERVICE_NAME, methods)

    async def _call(
        self, answer: Callable[[bytes, Caller], Awaitable[bytes]], body: bytes, context: Context
    ) -> bytes:
        started = time.perf_counter()
        try:
            reply = await answer(body, self._tokens.check("client", self._authorization(context)))
        except Exception as error:
            await self._refuse(public_error(error), context)
        self._latency.observe(time.perf_counter() - started)
        return reply

    async def _stream(self, _: object, context: Context) -> None:
        """The token is checked for each message, so that revoking it ends the stream."""
        authorization = self._authorization(context)
        while isinstance(body := await context.read(), bytes):
            started = time.perf_counter()
            try:
                caller = self._tokens.check("client", authorization)
            except AdpickError as error:
                await self._refuse(error, context)
            try:
                reply = await self._select(body, caller)
            except Exception as error:
                reply = SINGLE.write(body, self._metrics.count_error(public_error(error)))
            self._latency.observe(time.perf_counter() - started)
            await context.write(reply)

    async def _select(self, body: bytes, caller: Caller) -> bytes:
        return SINGLE.write(body, await self._service.answer(SINGLE, body, caller))

    async def _batch(self, body: bytes, caller: Caller) -> bytes:
        """When the deadline passes or the caller leaves, gRPC cancels it at its next pause."""
        return b"".join(await self._service.answer_batch(ENTRY, read_batch(body), caller))

    def _authorization(self, context: Context) -> bytes | None:
        if self._tokens.guards("client"):  # Reading a call's metadata is slow.
            for key, value in context.invocation_metadata() or ():
                if key == "authorization":
                    return str(value).encode()
        return None

    async def _refuse(self, error: AdpickError, context: Context) -> None:
        problem = self._metrics.count_error(error).error
        await context.abort(
            _STATUSES.get(error.status, grpc.StatusCode.INVALID_ARGUMENT),
            problem.message[:_MAX_DETAILS_LENGTH],
            (("adpick-error-code", problem.code),),
        )


@contextlib.asynccontextmanager
async def serve_grpc(
    servicer: Servicer, is_ready: Callable[[], bool], host: str, port: int, shared: bool
) -> AsyncIterator[None]:
    """`shared` lets several processes listen on the port; the kernel balances the connections."""
    options = [("grpc.so_reuseport", shared), ("grpc.max_receive_message_length", MAX_BODY_BYTES)]
    server = grpc.aio.server(handlers=[servicer.handler()], options=options)
    probe = health.aio.HealthServicer()
    health_pb2_grpc.add_HealthServicer_to_server(probe, server)
    names = [SERVICE_NAME, health.SERVICE_NAME, reflection.SERVICE_NAME]
    reflection.enable_server_reflection(names, server)
    address = f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
    try:
        server.add_insecure_port(address)
    except RuntimeError:
        raise AdpickError(f"cannot listen for gRPC on {address}: is the port taken?") from None
    readiness = asyncio.create_task(_report_readiness(is_ready, probe))
    await server.start()
    try:
        yield
    finally:
        readiness.cancel()
        await probe.enter_graceful_shutdown()
        await server.stop(_DRAIN_S)


async def _report_readiness(is_ready: Callable[[], bool], probe: health.aio.HealthServicer) -> None:
    """As /readyz: serving from the first snapshot on."""
    for name in ("", SERVICE_NAME):
        await probe.set(name, health_pb2.HealthCheckResponse.NOT_SERVING)
    while not is_ready():  # noqa: ASYNC110
        await asyncio.sleep(_READY_POLL_S)
    for name in ("", SERVICE_NAME):
        await probe.set(name, health_pb2.HealthCheckResponse.SERVING)
