"""Makes gRPC selects, 16 at a time, and fails unless each gives an arm.

python -m benchmarks.rig.grpc_calls ADDRESS CALLS BATCH

A BATCH of 0 sends them on one stream.
"""

import asyncio
import itertools
import sys

import grpc
import uvloop

from benchmarks.rig.figures import check
from selector.api.proto import adpick_v1_pb2 as pb

AT_ONCE = 16
REQUEST = pb.SelectRequest(experiment="slot-0")


async def _call(channel, calls, batch):
    request, method = REQUEST, "Select"
    if batch > 1:
        request, method = pb.SelectBatchRequest(requests=[request] * batch), "SelectBatch"
    body, turns = request.SerializeToString(), iter(range(calls))
    select = channel.unary_unary(f"/adpick.v1.Selector/{method}")

    async def caller():
        for _ in turns:
            reply = await select(body, timeout=60)
            check(reply.count(b"model-") == batch, "a reply lacks an arm")

    await asyncio.gather(*(caller() for _ in range(AT_ONCE)))


async def _stream(channel, calls):
    select = channel.stream_stream("/adpick.v1.Selector/SelectStream")
    replies = select(itertools.repeat(REQUEST.SerializeToString(), calls), timeout=60)
    check(sum([b"model-" in reply async for reply in replies]) == calls, "a reply lacks an arm")


async def _main(address, calls, batch):
    async with grpc.aio.insecure_channel(address, [("grpc.enable_http_proxy", 0)]) as channel:
        await (_call(channel, calls, batch) if batch else _stream(channel, calls))


if __name__ == "__main__":
    uvloop.run(_main(sys.argv[1], *map(int, sys.argv[2:])))
