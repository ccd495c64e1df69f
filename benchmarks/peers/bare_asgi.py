"""The ceiling under uvicorn: it parses the request and answers with a fixed arm."""

import orjson

FIXED = {"decision_id": "0" * 32, "arm": "model-0", "probability": 0.25, "payload": None}


async def app(scope, receive, send):
    body, more = b"", True
    while more:
        message = await receive()
        body, more = body + message.get("body", b""), message.get("more_body")
    reply = orjson.dumps({"experiment": orjson.loads(body)["experiment"], **FIXED})
    headers = [(b"content-type", b"application/json"), (b"content-length", b"%d" % len(reply))]
    await send({"type": "http.response.start", "status": 200, "headers": headers})
    await send({"type": "http.response.body", "body": reply})
