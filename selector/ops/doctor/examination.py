"""All the checks together."""

import asyncio

from msgspec import Struct

from selector.errors import AdpickError
from selector.ops.doctor.findings import Finding
from selector.ops.doctor.kafka import check_kafka
from selector.ops.doctor.redis import check_redis
from selector.ops.doctor.sample import check_sample
from selector.ops.sample import Sample, sample_inputs
from selector.settings import Settings


class Examination(Struct):
    ok: bool
    checks: list[Finding]
    sample: Sample | None


async def examine(settings: Settings, sample_size: int | None) -> Examination:
    kafka, redis = await asyncio.gather(check_kafka(settings), check_redis(settings))
    checks, sample = [*kafka, *redis], None
    if sample_size and kafka[0].status == "ok":
        try:
            sample = await sample_inputs(settings, sample_size)
            checks += check_sample(sample)
        except AdpickError as error:
            fix = "Check the input topics' names, mappings and filters."
            checks.append(Finding("parse", "fail", f"cannot take a sample: {error}", fix))
    return Examination(all(found.status != "fail" for found in checks), checks, sample)
