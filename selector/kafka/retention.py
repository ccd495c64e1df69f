"""Where a topic's settings keep or accept less than they should."""

import math
from collections.abc import Mapping

_LIMITS = ("retention.ms", "retention.bytes", "max.message.bytes")


def shortfalls(config: Mapping[str, str], wanted: Mapping[str, str]) -> dict[str, str]:
    """The wanted settings that the topic's own fall short of."""
    return {
        key: value
        for key, value in wanted.items()
        if key in config
        and (_limit(config[key]) < _limit(value) if key in _LIMITS else config[key] != value)
    }


def alter_command(topic: str, config: Mapping[str, str]) -> str:
    pairs = ",".join(f"{key}={value}" for key, value in config.items())
    return (
        f"kafka-configs.sh --bootstrap-server BROKER --alter --topic {topic} --add-config {pairs}"
    )


def _limit(setting: str) -> float:
    """A negative number is no limit, and what is not a number cannot be judged."""
    return int(setting) if setting.isdecimal() else math.inf
