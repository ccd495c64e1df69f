"""The ceiling under grpcio: it parses the request and answers with a fixed arm.

python -m benchmarks.peers.bare_grpc asyncio|threads ADDRESS
"""

import sys
from concurrent.futures import ThreadPoolExecutor

import grpc
import uvloop

from selector.api.proto import adpick_v1_pb2 as pb


def select(request, context):
    return pb.Decision(
        decision_id="0" * 32, experiment=request.experiment, arm="model-0", probability=0.25
    )


async def select_async(request, context):
    return select(request, context)


def handlers(function):
    method = grpc.unary_unary_rpc_method_handler(
        function, pb.SelectRequest.FromString, pb.Decision.SerializeToString
    )
    return [grpc.method_handlers_generic_handler("adpick.v1.Selector", {"Select": method})]


async def serve_asyncio(address):
    server = grpc.aio.server(handlers=handlers(select_async))
    server.add_insecure_port(address)
    await server.start()
    await server.wait_for_termination()


def serve_threads(address):
    server = grpc.server(ThreadPoolExecutor(10), handlers=handlers(select))
    server.add_insecure_port(address)
    server.start()
    server.wait_for_termination()


if __name__ == "__main__":
    kind, address = sys.argv[1:]
    if kind == "asyncio":
        uvloop.run(serve_asyncio(address))
    else:
        serve_threads(address)
