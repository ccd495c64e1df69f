"""Batch selects over one kept-alive connection, cheap enough to poll with."""

import http.client

import msgspec

from benchmarks.rig.figures import check
from selector.local.ports import HOST


class Selects(http.client.HTTPConnection):
    def __init__(self, server):
        super().__init__(HOST, server.port, timeout=60)

    def decisions(self, experiments):
        body = msgspec.json.encode({"requests": [{"experiment": name} for name in experiments]})
        self.request("POST", "/v1/select/batch", body, {"Content-Type": "application/json"})
        reply = self.getresponse()
        text = reply.read()
        check(reply.status == 200 and b'"error"' not in text, text)
        return msgspec.json.decode(text)["decisions"]
