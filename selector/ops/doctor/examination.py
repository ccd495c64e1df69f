"""All the checks together."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from types import SimpleNamespace

from msgspec import Struct

from selector.events.sample import Sample
from selector.kafka.readers import Readers
from selector.ops.doctor.findings import Finding, guarded, passed
from selector.ops.doctor.installation import check_installation
from selector.ops.doctor.kafka import check_kafka
from selector.ops.doctor.redis import check_redis
from selector.ops.doctor.sample import check_sample
from selector.settings import Settings

_INPUTS_FIX = "Check the input topics' names, mappings and filters, and any Schema Registry."
_FRAMED = SimpleNamespace(value=bytes(5))  # Of schema 0, which a registry that works says it lacks.


class Examination(Struct):
    ok: bool
    checks: list[Finding]
    sample: Sample | None


async def examine(
    settings: Settings, take_sample: Callable[[], Awaitable[Sample]] | None = None
) -> Examination:
    sample = None

    async def check_inputs(reachable: bool) -> AsyncIterator[Finding]:
        nonlocal sample
        await Readers(settings).prepare([_FRAMED])
        if take_sample and reachable:
            for finding in check_sample(sample := await take_sample()):
                yield finding

    kafka, redis = await asyncio.gather(check_kafka(settings), check_redis(settings))
    checks = [*kafka, *redis]
    if passed(checks, "kafka", "redis"):
        checks += await check_installation(settings)
    checks += await guarded("parse", _INPUTS_FIX, check_inputs(passed(checks, "kafka")))
    return Examination(all(found.status != "fail" for found in checks), checks, sample)
