"""Puts back what Kafka and Redis have lost of a backup. It can be run again if it is interrupted.

A shard is its copy plus the blocks since. If the backup's Kafka is still there, those begin at the
copy's own offset. A new Kafka becomes a new installation, all of whose blocks come after the copy.
"""

import contextlib
from dataclasses import dataclass
from itertools import batched
from pathlib import Path

from aiokafka import TopicPartition
from aiokafka.errors import CommitFailedError
from msgspec import Struct
from msgspec.structs import replace
from xxhash import xxh3_128_intdigest as digest

from selector.errors import Conflict
from selector.kafka.admin import Cluster, open_cluster, read_topics
from selector.kafka.clients import Message, kafka_errors, new_consumer, started
from selector.kafka.control import ControlLog, Installation
from selector.kafka.installation import PROVISIONED, RESTORED, check_owner
from selector.kafka.publisher import Publisher
from selector.kafka.topics import Topics
from selector.ops.backup.archive import TIMEOUT_S, Archive, Manifest, open_archive
from selector.settings import Settings
from selector.store.connection import Wiped, connect
from selector.store.copies import ShardCopier

_RECORDS_PER_SEND = 200  # Each send has its own time limit.


class Restored(Struct):
    experiments: int
    templates: int
    shards: list[int]
    counted_to: float
    complete: bool  # Kafka holds every block since the backup.


async def restore(settings: Settings, path: Path, everything: bool) -> Restored:
    """Shards that Redis still holds are left alone, unless `everything` is asked for."""
    with open_archive(path) as archive:
        settings = settings.model_copy(update={"shards": archive.manifest.shards})
        async with (
            ControlLog(settings) as control,
            contextlib.aclosing(connect(settings, TIMEOUT_S)) as redis,
            kafka_errors(settings, None),
            open_cluster(settings) as cluster,
        ):
            shards = [ShardCopier(redis, settings, n) for n in range(settings.shards)]
            return await _Restore(settings, archive, control, cluster, shards).run(everything)


@dataclass
class _Restore:
    settings: Settings
    archive: Archive
    control: ControlLog
    cluster: Cluster
    shards: list[ShardCopier]

    async def run(self, everything: bool) -> Restored:
        manifest, control = self.archive.manifest, self.control
        installation = await control.installation()
        held = [shard for shard in self.shards if await _is_held(shard, installation)]
        if not (same_kafka := installation.id == manifest.installation):
            if control.marks.get(RESTORED) != _stamp(manifest):
                await self._claim(installation)
                held = []
            await self._restore_control()
        offsets = manifest.offsets if same_kafka else [0] * manifest.shards
        chosen = [shard for shard in self.shards if everything or shard not in held]
        short = await self._lacking_blocks(chosen, offsets)
        if set(short) & set(held):
            raise Conflict(
                "Kafka no longer holds every block since this backup, so restoring every shard "
                "would lose counts that Redis still has"
            )
        for shard in chosen:
            copy = self.archive.shard(shard.number)
            copy.head = replace(
                copy.head, installation=installation.id, offset=offsets[shard.number]
            )
            await shard.put(copy)
        return Restored(
            experiments=len(control.experiments),
            templates=len(control.templates),
            shards=[shard.number for shard in chosen],
            counted_to=manifest.counted_to,
            complete=same_kafka and not short,
        )

    async def _claim(self, installation: Installation) -> None:
        """Makes an installation that has defined nothing the backup's successor."""
        control, manifest = self.control, self.archive.manifest
        if control.count or control.templates or RESTORED in control.marks:
            raise Conflict(
                f"the prefix {self.settings.prefix} is in use, and not by what this backup was "
                "taken of. Restore under a new ADPICK_PREFIX."
            )
        if installation.shards != manifest.shards:
            raise Conflict(
                f"the backup has {manifest.shards} shards, but the prefix {self.settings.prefix} "
                f"was started with {installation.shards}. Restore under a new ADPICK_PREFIX."
            )
        await self._seek_inputs()
        await control.mark(PROVISIONED, 1)  # Or a worker would make empty shards.
        for shard in self.shards:
            await shard.delete()
        await control.mark(RESTORED, _stamp(manifest))

    async def _seek_inputs(self) -> None:
        """An input topic may have survived. It is read on from where the backup's counts end.

        Records' times are only roughly in order, so reading starts early, by so little that the
        join still knows the events that it has counted.
        """
        cluster, topics = self.cluster, Topics(self.settings)
        since_s = max(self.archive.manifest.counted_to - self.settings.grace_s / 2, 0)
        existing = set(topics.inputs) & set(await cluster.admin.list_topics())
        partitions = await cluster.partitions(sorted(existing))
        offsets = {each: await cluster.offset_at(each, int(since_s * 1000)) for each in partitions}
        async with started(new_consumer(self.settings, group_id=topics.intake_group)) as consumer:
            consumer.assign(partitions)
            try:
                await consumer.commit(offsets)
            except CommitFailedError:
                raise Conflict(
                    "a worker is running. Stop the workers and servers, and restore again"
                ) from None

    async def _restore_control(self) -> None:
        control, manifest, topic = self.control, self.archive.manifest, self.control.partition.topic
        written = {
            digest(each.value or b"")
            async for fetched in read_topics(self.settings, [topic])
            for each in fetched
        }
        missing = (record for record in self.archive.records() if digest(record) not in written)
        async with Publisher(self.settings) as publisher:
            for page in batched(missing, _RECORDS_PER_SEND, strict=False):
                await publisher.send([Message(topic, record, partition=0) for record in page])
        for name, value in manifest.marks.items():
            await control.mark(name, value)
        await control.catch_up()
        names = manifest.experiments
        if any(names.get(number, e.name) != e.name for number, e in control.numbered.items()):
            raise Conflict(
                "an experiment was created during the restore, and would get another's counts. "
                "Stop the servers, and restore under a new ADPICK_PREFIX."
            )

    async def _lacking_blocks(
        self, shards: list[ShardCopier], offsets: list[int]
    ) -> list[ShardCopier]:
        topic = Topics(self.settings).blocks
        starts = await self.cluster.starts([TopicPartition(topic, s.number) for s in shards])
        return [s for s in shards if starts[TopicPartition(topic, s.number)] > offsets[s.number]]


async def _is_held(shard: ShardCopier, installation: Installation) -> bool:
    try:
        check_owner(await shard.head(), installation)
    except Wiped:
        return False
    return True


def _stamp(manifest: Manifest) -> int:
    return round(manifest.taken_at * 1e6)
