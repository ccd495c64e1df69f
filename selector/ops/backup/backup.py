"""Takes a backup of a running installation."""

import contextlib
import time
from pathlib import Path
from typing import IO
from zipfile import ZIP_ZSTANDARD, ZipFile

import msgspec

from selector.errors import AdpickError
from selector.files import replacing
from selector.kafka.admin import read_topics
from selector.kafka.control import ControlLog
from selector.kafka.control_records import Installation, Mark, decode, encode
from selector.kafka.control_state import ANNOUNCED, ControlState
from selector.kafka.installation import check_owner
from selector.kafka.topics import Topics
from selector.ops.backup.archive import CONTROL, FORMAT, MANIFEST, SHARD, TIMEOUT_S, Manifest
from selector.settings import Settings
from selector.store.connection import connect
from selector.store.copies import ShardCopier
from selector.store.shard import Head
from selector.store.store import Progress


async def back_up(settings: Settings, path: Path) -> Manifest:
    """The counts go first, so the control records have every experiment and arm that they name."""
    with replacing(path) as draft, ZipFile(draft, "w", ZIP_ZSTANDARD) as file:
        heads = await _copy_shards(settings, file)
        control = await _copy_control(settings, file)
        if control.installed is None:
            raise AdpickError(
                f"no worker has ever run on this Kafka with the prefix {settings.prefix}"
            )
        for head in heads:
            check_owner(head, control.installed)
        progress = Progress.of(heads)
        manifest = Manifest(
            format=FORMAT,
            taken_at=time.time(),
            counted_to=progress.watermark,
            installation=control.installed.id,
            shards=len(heads),
            offsets=[head.offset for head in heads],
            events=progress.accounting["read"],
            templates=len(control.templates),
            experiments={number: each.name for number, each in control.numbered.items()},
            marks=control.marks,
        )
        file.writestr(MANIFEST, msgspec.json.encode(manifest))
    return manifest


async def _copy_shards(settings: Settings, file: ZipFile) -> list[Head]:
    heads = []
    async with contextlib.aclosing(connect(settings, TIMEOUT_S)) as redis:
        for number in range((await ShardCopier(redis, settings, 0).head()).shards):
            copy = await ShardCopier(redis, settings, number).copy()
            file.writestr(SHARD.format(number), msgspec.msgpack.encode(copy))
            heads.append(copy.head)
    return heads


async def _copy_control(settings: Settings, file: ZipFile) -> ControlState:
    async with ControlLog(settings) as control:
        with file.open(CONTROL, "w", force_zip64=True) as lines:
            if not control.restored:
                return await _copy_history(settings, lines)
            # The topic has lost its first records, so only what they add up to can be kept.
            lines.writelines(encode(each) + b"\n" for each in control.kept())
        control.marks[ANNOUNCED] = len(control.experiments)
        return control


async def _copy_history(settings: Settings, lines: IO[bytes]) -> ControlState:
    state = ControlState()
    async for fetched in read_topics(settings, [Topics(settings).control]):
        for each in fetched:
            record = decode(each)
            effective = record is not None and state.apply(record, each.offset)
            if effective and not isinstance(record, Installation | Mark):
                lines.write(each.value + b"\n")
    return state
