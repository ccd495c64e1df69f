"""Kafka: the connection, the topics, their replication and their retention."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from selector.errors import AdpickError
from selector.kafka.admin import Cluster, open_cluster
from selector.kafka.clients import REQUEST_TIMEOUT_S, kafka_errors
from selector.kafka.topics import TopicPlan, Topics
from selector.ops.doctor.findings import Finding, or_ok
from selector.settings import Settings

SAFE_REPLICAS = 3  # With min.insync.replicas=2, one broker can fail and writes go on.
_TIMEOUT_S = 3 * REQUEST_TIMEOUT_S  # The check makes three requests.
# Events wait on an input topic while the workers are down. This allows for a day of that.
_INPUT_CONFIG = {"cleanup.policy": "delete", "retention.ms": "86400000"}


@dataclass(frozen=True)
class Topic:
    name: str
    partitions: list[dict[str, Any]]
    config: dict[str, str]  # Empty if the broker will not say.


async def check_kafka(settings: Settings) -> list[Finding]:
    plans = Topics(settings).plan(settings.shards)
    try:
        async with kafka_errors(settings, _TIMEOUT_S), open_cluster(settings) as cluster:
            brokers = len((await cluster.admin.describe_cluster())["brokers"])
            topics = await _describe(cluster, {plan.name for plan in plans})
    except AdpickError as error:
        fix = "Check ADPICK_KAFKA and the ADPICK_KAFKA_* settings, or start one with `adpick dev`."
        return [Finding("kafka", "fail", str(error), fix)]
    connection = f"{settings.kafka} answers over {settings.kafka_security}; brokers: {brokers}"
    findings = [Finding("kafka", "ok", connection)]
    findings += or_ok(_missing(settings, plans, topics), "topics", f"all {len(plans)} exist")
    if topics:
        copies = f"every partition has {SAFE_REPLICAS} or more replicas in sync"
        findings += or_ok(replication(topics, brokers), "replication", copies)
        kept = "every topic keeps its records long enough"
        findings += or_ok(_retention(Topics(settings), plans, topics), "retention", kept)
    return findings


async def _describe(cluster: Cluster, names: set[str]) -> list[Topic]:
    # Asking for a topic by name can make the broker create it.
    everything = await cluster.admin.describe_topics()
    found = {each["topic"]: each["partitions"] for each in everything if each["topic"] in names}
    configs = await cluster.configs(list(found)) or {}
    return [Topic(name, found[name], configs.get(name, {})) for name in sorted(found)]


def _missing(settings: Settings, plans: list[TopicPlan], topics: list[Topic]) -> Iterator[Finding]:
    missing = {plan.name for plan in plans} - {topic.name for topic in topics}
    named = missing & {settings.impressions_topic, settings.clicks_topic}
    if named:
        fix = "Check ADPICK_IMPRESSIONS_TOPIC and ADPICK_CLICKS_TOPIC, and that we may read them."
        yield Finding("topics", "fail", f"not found: {', '.join(sorted(named))}", fix)
    if missing - named:
        fix = "`adpick worker` creates them. If it may not, `adpick topics` prints what to create."
        yield Finding(
            "topics", "warn", f"not created yet: {', '.join(sorted(missing - named))}", fix
        )


def replication(topics: list[Topic], brokers: int) -> Iterator[Finding]:
    if offline := _where(topics, lambda topic, part: part["leader"] < 0):
        fix = "Start the brokers that hold them."
        yield Finding("replication", "fail", f"partitions with no leader in {offline}", fix)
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


def _acknowledges_one_copy(topic: Topic, partition: dict[str, Any]) -> bool:
    replicated = len(partition["replicas"]) >= SAFE_REPLICAS
    return replicated and topic.config.get("min.insync.replicas") == "1"


def _where(topics: list[Topic], holds: Callable[[Topic, dict[str, Any]], bool]) -> str:
    return ", ".join(t.name for t in topics if any(holds(t, part) for part in t.partitions))


def _retention(names: Topics, plans: list[TopicPlan], topics: list[Topic]) -> Iterator[Finding]:
    wanted = {plan.name: plan.config for plan in plans} | dict.fromkeys(names.inputs, _INPUT_CONFIG)
    stakes = dict.fromkeys(names.inputs, "events can be dropped before a worker reads them") | {
        names.control: "experiments and verdicts will be lost",
        names.blocks: "a rebuild reaches back less far",
        names.dead_letters: "dead letters can be dropped before they are redriven",
    }
    if unread := ", ".join(topic.name for topic in topics if not topic.config):
        fix = "Allow DescribeConfigs on them. The in-memory broker keeps 5 MiB of a partition."
        yield Finding("retention", "warn", f"cannot read the settings of {unread}", fix)
    for topic in topics:
        if short := _shortfalls(topic.config, wanted[topic.name]):
            has = ", ".join(f"{key}={topic.config[key]}" for key in short)
            needs = ",".join(f"{key}={value}" for key, value in short.items())
            yield Finding(
                "retention",
                "fail" if topic.name == names.control else "warn",
                f"{topic.name} has {has}, so {stakes[topic.name]}",
                f"kafka-configs.sh --bootstrap-server BROKER --alter --topic {topic.name} "
                f"--add-config {needs}",
            )


def _shortfalls(config: dict[str, str], wanted: dict[str, str]) -> dict[str, str]:
    """The wanted settings that keep more than the topic's own do."""
    return {
        key: value
        for key, value in wanted.items()
        if key in config
        and (
            _limit(config[key]) < _limit(value)
            if key.startswith("retention.")
            else config[key] != value
        )
    }


def _limit(setting: str) -> float:
    return math.inf if int(setting) < 0 else int(setting)
