"""Kafka: the connection, the topics, their replication and retention, and our access."""

from collections.abc import AsyncIterator, Callable, Iterator
from dataclasses import dataclass
from typing import Any, Literal

from aiokafka import TopicPartition, errors

from selector.errors import AdpickError
from selector.kafka.admin import Cluster, open_cluster
from selector.kafka.clients import REQUEST_TIMEOUT_S, kafka_errors
from selector.kafka.retention import alter_command, shortfalls
from selector.kafka.topics import MAX_BLOCK_BYTES, TopicPlan, Topics
from selector.limits import MAX_DEFINITION_BYTES
from selector.ops.doctor.access import check_access
from selector.ops.doctor.findings import Finding, guarded, or_ok, passed
from selector.settings import Settings

SAFE_REPLICAS = 3  # With min.insync.replicas=2, one broker can fail and writes go on.
_TIMEOUT_S = 6 * REQUEST_TIMEOUT_S
_BATCH_OVERHEAD_BYTES = 100  # Kafka's limit covers the headers of the batch and the record too.
_UNCOMPACTED = {"cleanup.policy": "delete"}  # A compacted topic refuses a record with no key.
# Events wait on an input topic while the workers are down. This allows for a day of that.
_INPUT_CONFIG = _UNCOMPACTED | {"retention.ms": "86400000"}

# A topic, the settings that it needs, and how bad it is without them and why.
_Need = tuple[str, dict[str, str], Literal["warn", "fail"], str]


@dataclass(frozen=True)
class Topic:
    name: str
    partitions: list[dict[str, Any]]
    config: dict[str, str]  # Empty if the broker will not say.

    def led(self) -> list[TopicPartition]:
        led = [each for each in self.partitions if each["leader"] >= 0]
        return [TopicPartition(self.name, each["partition"]) for each in led]


async def check_kafka(settings: Settings) -> list[Finding]:
    fix = "Check ADPICK_KAFKA and the ADPICK_KAFKA_* settings, or start one with `adpick dev`."
    findings = await guarded("kafka", fix, _check(settings))
    if passed(findings, "kafka"):
        return findings
    return [found for found in findings if (found.check, found.status) != ("kafka", "ok")]


async def _check(settings: Settings) -> AsyncIterator[Finding]:
    names = Topics(settings)
    plans = names.plan(settings.shards)
    async with kafka_errors(settings, _TIMEOUT_S), open_cluster(settings) as cluster:
        brokers = len((await cluster.admin.describe_cluster())["brokers"])
        topics = await _describe(cluster, {plan.name for plan in plans})
        connection = f"{settings.kafka} answers over {settings.kafka_security}; brokers: {brokers}"
        yield Finding("kafka", "ok", connection)
        missing = [plan for plan in plans if plan.name not in {topic.name for topic in topics}]
        problems = [*_missing(settings, missing), *await _uncreatable(cluster, missing)]
        findings = or_ok(problems, "topics", f"all {len(plans)} exist")
        if topics:
            copies = f"every partition has {SAFE_REPLICAS} or more replicas in sync"
            findings += or_ok(replication(topics, brokers), "replication", copies)
            kept = "every topic takes our records and keeps them long enough"
            findings += or_ok(retention(names, plans, topics), "retention", kept)
        for finding in findings:
            yield finding
        # Only a leader gives offsets, so this shows that each one can be reached.
        await cluster.ends([each for topic in topics for each in topic.led()])
        problems = await _groups(cluster, names)
        if described := [topic.name for topic in topics if topic.config]:
            problems += await check_access(settings, described)
        for finding in or_ok(problems, "access", "consumer groups work, and no denial was found"):
            yield finding


async def _groups(cluster: Cluster, names: Topics) -> list[Finding]:
    try:
        for group in (names.intake_group, names.aggregator_group, names.evaluator_group):
            await cluster.coordinator(group)
    except errors.GroupAuthorizationFailedError:
        return [Finding("access", "fail", f"denied the group {group}", "Allow READ on it.")]
    except errors.GroupCoordinatorNotAvailableError:
        fix = "Check that offsets.topic.replication.factor is no more than the brokers that are up."
        return [Finding("access", "fail", "no broker can coordinate a consumer group", fix)]
    return []


async def _uncreatable(cluster: Cluster, missing: list[TopicPlan]) -> list[Finding]:
    try:
        await cluster.create(missing, validate_only=True)
    except AdpickError as error:
        return [Finding("topics", "fail", str(error), "Create them, or allow adpick to.")]
    return []


async def _describe(cluster: Cluster, names: set[str]) -> list[Topic]:
    everything = await cluster.admin.describe_topics()
    found = {each["topic"]: each["partitions"] for each in everything if each["topic"] in names}
    configs = await cluster.configs(list(found)) or {}
    return [Topic(name, found[name], configs.get(name, {})) for name in sorted(found)]


def _missing(settings: Settings, plans: list[TopicPlan]) -> Iterator[Finding]:
    missing = {plan.name for plan in plans}
    if named := missing & settings.named_topics():
        fix = "Check the ADPICK_*_TOPIC settings, and that we may read those topics."
        yield Finding("topics", "fail", f"not found: {', '.join(sorted(named))}", fix)
    if ours := ", ".join(sorted(missing - named)):
        yield Finding("topics", "warn", f"not created yet: {ours}", "`adpick worker` creates them.")


def replication(topics: list[Topic], brokers: int) -> Iterator[Finding]:
    if offline := _where(topics, lambda topic, part: part["leader"] < 0):
        fix = "Start the brokers that hold them."
        yield Finding("replication", "fail", f"partitions with no leader in {offline}", fix)
    if refusing := _where(topics, _refuses_writes):
        fix = "Start the brokers that are down, or lower min.insync.replicas."
        yield Finding(
            "replication", "fail", f"too few replicas in sync to write to {refusing}", fix
        )
    if behind := _where(topics, lambda topic, part: len(part["isr"]) < len(part["replicas"])):
        fix = "Find the broker that is down or slow: kafka-topics.sh --under-replicated-partitions."
        yield Finding("replication", "warn", f"replicas out of sync in {behind}", fix)
    if thin := _where(topics, lambda topic, part: len(part["replicas"]) < SAFE_REPLICAS):
        fix = (
            f"Add replicas with kafka-reassign-partitions.sh, and set the brokers' "
            f"default.replication.factor={SAFE_REPLICAS}."
            if brokers >= SAFE_REPLICAS
            else f"In production, run {SAFE_REPLICAS} brokers with "
            f"default.replication.factor={SAFE_REPLICAS} and min.insync.replicas=2."
        )
        yield Finding("replication", "warn", f"under {SAFE_REPLICAS} replicas in {thin}", fix)
    if unsafe := _where(topics, _acknowledges_one_copy):
        fix = "Set min.insync.replicas=2 on them with kafka-configs.sh."
        yield Finding("replication", "warn", f"one copy can acknowledge a write to {unsafe}", fix)


def _refuses_writes(topic: Topic, partition: dict[str, Any]) -> bool:
    """Kafka asks for no more replicas than a partition has."""
    needed = min(int(topic.config.get("min.insync.replicas", 1)), len(partition["replicas"]))
    return len(partition["isr"]) < needed


def _acknowledges_one_copy(topic: Topic, partition: dict[str, Any]) -> bool:
    replicated = len(partition["replicas"]) >= SAFE_REPLICAS
    return replicated and topic.config.get("min.insync.replicas") == "1"


def _where(topics: list[Topic], holds: Callable[[Topic, dict[str, Any]], bool]) -> str:
    return ", ".join(t.name for t in topics if any(holds(t, part) for part in t.partitions))


def retention(names: Topics, plans: list[TopicPlan], topics: list[Topic]) -> Iterator[Finding]:
    if unread := ", ".join(topic.name for topic in topics if not topic.config):
        fix = "Allow DescribeConfigs on them. The in-memory broker keeps 5 MiB of a partition."
        yield Finding("retention", "warn", f"cannot read the settings of {unread}", fix)
    configs = {topic.name: topic.config for topic in topics}
    for name, wanted, status, stake in sorted(_needs(names, plans), key=lambda need: need[0]):
        if short := shortfalls(configs.get(name, {}), wanted):
            has = ", ".join(f"{key}={configs[name][key]}" for key in short)
            detail = f"{name} has {has}, so {stake}"
            yield Finding("retention", status, detail, alter_command(name, short))


def _needs(names: Topics, plans: list[TopicPlan]) -> Iterator[_Need]:
    planned = {plan.name: plan.config for plan in plans}

    def kept(name: str) -> dict[str, str]:
        return {key: value for key, value in planned[name].items() if key.startswith("retention.")}

    def takes(size: int) -> dict[str, str]:
        return _UNCOMPACTED | {"max.message.bytes": str(size + _BATCH_OVERHEAD_BYTES)}

    yield names.control, kept(names.control), "fail", "experiments and verdicts will be lost"
    yield names.control, takes(MAX_DEFINITION_BYTES), "fail", "it can refuse a change"
    yield names.blocks, kept(names.blocks), "warn", "a rebuild reaches back less far"
    yield names.blocks, takes(MAX_BLOCK_BYTES), "fail", "it can refuse a block, and stop counting"
    yield names.dead_letters, kept(names.dead_letters), "warn", "some can go before a redrive"
    yield names.dead_letters, _UNCOMPACTED, "fail", "it refuses them, and counting stops"
    yield names.pbest, planned[names.pbest], "warn", "it refuses reports on thousands of arms"
    for name in names.inputs:
        yield name, _INPUT_CONFIG, "warn", "events can be dropped before a worker reads them"
