"""Select in FastAPI, from a MABWiser bandit in memory. It gives no probability."""

import uuid

from fastapi import FastAPI
from pydantic import BaseModel

from benchmarks.peers.bandits import mabwiser

app = FastAPI()
bandits = {"slot-0": mabwiser([f"model-{n}" for n in range(4)])}


class Request(BaseModel):
    experiment: str


class Decision(BaseModel):
    decision_id: str
    experiment: str
    arm: str


@app.post("/v1/select")
async def select(request: Request) -> Decision:
    arm = bandits[request.experiment]()
    return Decision(decision_id=uuid.uuid4().hex, experiment=request.experiment, arm=arm)
