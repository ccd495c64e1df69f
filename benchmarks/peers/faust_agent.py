"""A Faust agent that only parses events, and prints how many.

python faust_agent.py BOOTSTRAP FOLDER IMPRESSIONS_TOPIC CLICKS_TOPIC
"""

import sys

import faust
import uvloop

bootstrap, folder, *topics = sys.argv[1:]
uvloop.install()
app = faust.App(
    "faust-peer",
    broker=f"kafka://{bootstrap}",
    datadir=folder,
    value_serializer="json",
    key_serializer="raw",
    web_enabled=False,
)


@app.agent(app.topic(*topics))
async def parse(events):
    parsed = 0
    async for event in events:
        parsed += "decision_id" in event
        if parsed % 1000 == 0:
            print("parsed", parsed, file=sys.__stdout__, flush=True)


sys.argv[1:] = ["worker"]
app.main()
