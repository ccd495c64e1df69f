"""Whether Kafka's ACLs allow what a worker does. Brokers tell without it being tried."""

import asyncio
import logging
from collections.abc import Iterator, Sequence
from typing import Any

from selector.kafka.clients import REQUEST_TIMEOUT_S, librdkafka_options
from selector.kafka.topics import Topics
from selector.ops.doctor.findings import Finding
from selector.settings import Settings

_FIX = "Allow it with kafka-acls.sh --add, or in your provider's access policy."
_quiet = logging.Logger("librdkafka", logging.CRITICAL)


async def check_access(settings: Settings, topics: Sequence[str]) -> list[Finding]:
    """It asks through librdkafka, since aiokafka's metadata request is too old to carry this."""
    return await asyncio.to_thread(lambda: list(_denials(settings, topics)))


def _denials(settings: Settings, existing: Sequence[str]) -> Iterator[Finding]:
    from confluent_kafka import TopicCollection
    from confluent_kafka.admin import AdminClient

    topics = Topics(settings)
    written = {topics.own_impressions, topics.own_clicks, topics.own_outcomes}
    only_read = set(topics.inputs) - written
    only_written = {topics.pbest, topics.alerts, topics.dead_letters}
    options: dict[str, Any] = {"logger": _quiet}
    admin = AdminClient(librdkafka_options(settings) | options)
    admin.poll(0)  # It fetches any token.
    asked: dict[str, Any] = {
        "include_authorized_operations": True,
        "request_timeout": REQUEST_TIMEOUT_S,
    }
    for name, reply in admin.describe_topics(TopicCollection(list(existing)), **asked).items():
        needed = {"READ"} if name in only_read else {"WRITE"} if name in only_written else None
        yield from _denial(f"the topic {name}", needed or {"READ", "WRITE"}, reply)
    groups = [topics.intake_group, topics.aggregator_group, topics.evaluator_group]
    for name, reply in admin.describe_consumer_groups(groups, **asked).items():
        yield from _denial(f"the group {name}", {"READ"}, reply)


def _denial(what: str, needed: set[str], reply: Any) -> Iterator[Finding]:
    if reply.exception():
        return  # The broker will not say, as of a group that does not exist yet.
    allowed = {operation.name for operation in reply.result().authorized_operations or ()}
    if allowed and "ALL" not in allowed and (denied := needed - allowed):
        yield Finding("access", "fail", f"{' and '.join(sorted(denied))} denied on {what}", _FIX)
