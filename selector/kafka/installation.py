"""Ties a Redis to a control topic, so that a wiped Redis is never taken for a fresh start."""

from selector.errors import AdpickError
from selector.kafka.control import ControlLog, Installation
from selector.kafka.control_state import PROVISIONED as PROVISIONED
from selector.store.shard import Head
from selector.store.store import Store

RESTORED = "restored"  # Marks an installation whose oldest counts came from a backup, not blocks.


async def provision(log: ControlLog, store: Store) -> Installation:
    """Gives a new installation its empty shards. It does nothing ever after."""
    installation = await log.installation()
    await log.catch_up()
    if PROVISIONED not in log.marks:
        for shard in range(installation.shards):
            await store.shard(shard).create(empty_head(installation))
        await log.mark(PROVISIONED, 1)
    return installation


def empty_head(installation: Installation, rebuilding: bool = False) -> Head:
    return Head(installation=installation.id, shards=installation.shards, rebuilding=rebuilding)


def check_owner(head: Head, installation: Installation) -> None:
    if head.installation != installation.id:
        raise AdpickError(
            "this Redis holds counts from another Kafka, or from before Kafka was wiped. Check "
            "ADPICK_KAFKA and ADPICK_REDIS, use a new ADPICK_PREFIX, or discard those counts with "
            "`adpick rebuild --force`."
        )
