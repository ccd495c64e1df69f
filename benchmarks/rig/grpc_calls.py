"""Makes gRPC selects, 16 at a time, and fails unless each gives an arm.

python -m benchmarks.rig.grpc_calls ADDRESS CALLS BATCH
"""

import asyncio
import sys

import grpc
import uvloop

from benchmarks.rig.figures import check
from selector.api.proto import adpick_v1_pb2 as pb

AT_ONCE = 16


async def _call(address, calls, batch):
    request, method = pb.SelectRequest(experiment="slot-0"), "Select"
    if batch > 1:
        request, method = pb.SelectBatchRequest(requests=[request] * batch), "SelectBatch"
    body, turns = request.SerializeToString(), iter(range(calls))

    async def caller():
        for _ in turns:
            reply = await select(body, timeout=60)
            check(reply.count(b"model-") == batch, "a reply lacks an arm")

    async with grpc.aio.insecure_channel(address, [("grpc.enable_http_proxy", 0)]) as channel:
        select = channel.unary_unary(f"/adpick.v1.Selector/{method}")
        await asyncio.gather(*(caller() for _ in range(AT_ONCE)))


if __name__ == "__main__":
    uvloop.run(_call(sys.argv[1], *map(int, sys.argv[2:])))
