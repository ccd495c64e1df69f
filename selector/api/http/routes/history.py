"""Who changed what, and who the caller is."""

import asyncio
import contextlib
from collections.abc import AsyncGenerator, AsyncIterator
from typing import Annotated

import msgspec
from litestar import MediaType, get
from litestar.di import NamedDependency as Inject
from litestar.params import FromPath, QueryParameter
from litestar.response import Stream

from selector.api.access import Caller
from selector.api.admin_service import AdminService
from selector.api.http.routes.dependencies import EXPERIMENT
from selector.kafka.control import ControlLog
from selector.kafka.control_history import oldest_revision, read_history
from selector.kafka.control_records import Entry

_MAX_PAGE = 500


class History(msgspec.Struct):
    history: list[Entry]
    next: int | None  # The `before` of the following page.


@get(f"{EXPERIMENT}/history", role="viewer", response_type=History)
async def history(
    admin: Inject[AdminService],
    control: Inject[ControlLog],
    name: FromPath[str],
    limit: Annotated[int | None, QueryParameter(ge=1, le=_MAX_PAGE)] = None,
    before: Annotated[int | None, QueryParameter(ge=1)] = None,
) -> Stream:
    """Every revision, oldest first. With `limit`, the latest ones, newest first."""
    experiment = await admin.newest(name)
    oldest = oldest_revision(control, experiment)
    last = experiment.revision if before is None else min(experiment.revision, before - 1)
    first = oldest if limit is None else max(last + 1 - limit, oldest)
    entries = read_history(control, experiment, first, last)
    if limit is not None:
        entries = _newest_first(entries)
    opening = await anext(entries, None)  # It decides the status.
    parts = _encoded(opening, entries, first if first > oldest else None)
    return Stream(parts, media_type=MediaType.JSON)


@get("/v1/whoami", role="viewer")
async def whoami(caller: Inject[Caller]) -> Caller:
    """The name, role and scope of the token that was sent."""
    return caller


async def _newest_first(entries: AsyncIterator[Entry]) -> AsyncGenerator[Entry]:
    for entry in reversed([each async for each in entries]):
        await asyncio.sleep(0)
        yield entry


async def _encoded(
    opening: Entry | None, rest: AsyncGenerator[Entry], following: int | None
) -> AsyncIterator[bytes]:
    """An entry at a time, so that encoding and compressing a long history stalls no select."""
    async with contextlib.aclosing(rest):
        yield b'{"history":[' + (msgspec.json.encode(opening) if opening else b"")
        async for entry in rest:
            yield b"," + msgspec.json.encode(entry)
        yield b'],"next":%b}' % msgspec.json.encode(following)


handlers = [history, whoami]
