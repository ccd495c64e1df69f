"""`adpick topics` and `adpick tail`."""

import asyncio
import contextlib
import shlex
from datetime import UTC, datetime
from typing import Any

import click
import orjson

from selector.cli.options import INPUTS, KAFKA, with_settings
from selector.cli.output import json_option, print_json
from selector.kafka.topics import Topics
from selector.settings import Settings


@click.command()
@json_option
@with_settings(*KAFKA, *INPUTS)
def topics(settings: Settings, as_json: bool) -> None:
    """Print the topics to create, where adpick may not create them itself."""
    names = Topics(settings)
    plans = names.plan(settings.shards)
    groups = [names.intake_group, names.aggregator_group, names.evaluator_group]
    if as_json:
        print_json({"topics": plans, "groups": groups})
        return
    for plan in plans:
        command = ["kafka-topics.sh", "--bootstrap-server", settings.kafka, "--create"]
        command += ["--if-not-exists", "--topic", plan.name, "--partitions", str(plan.partitions)]
        for setting in plan.config.items():
            command += ["--config", "=".join(setting)]
        click.echo(shlex.join(command))
    click.echo(f"# Workers also need to use the consumer groups {', '.join(groups)}.")


@click.command()
@click.argument("topic", type=click.Choice(["pbest", "alerts", "dead-letters"]))
@click.option(
    "-n",
    "--last",
    type=click.IntRange(0),
    default=10,
    show_default=True,
    help="Begin this many messages back.",
)
@click.option("--follow/--no-follow", default=True, show_default=True, help="Wait for more.")
@json_option
@with_settings(*KAFKA)
def tail(settings: Settings, topic: str, last: int, follow: bool, as_json: bool) -> None:
    """Follow a monitoring topic."""
    from selector.kafka.admin import read_topics

    name = getattr(Topics(settings), topic.replace("-", "_"))

    async def run() -> None:
        async for records in read_topics(settings, [name], last, follow):
            for record in records:
                value = record.value or b""
                click.echo(value if as_json else _line(topic, record.timestamp, value))

    with contextlib.suppress(KeyboardInterrupt):
        asyncio.run(run())


def _line(topic: str, at_ms: int, value: bytes) -> str:
    try:
        text = _DESCRIBE[topic](orjson.loads(value))
    except ValueError, LookupError, TypeError, AttributeError:
        text = value.decode(errors="replace")
    # Dead letters hold anybody's bytes, which must not reach the terminal as control codes.
    text = "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)
    return f"{datetime.fromtimestamp(at_ms / 1000, UTC):%Y-%m-%d %H:%M:%S}Z  {text}"


def _pbest(report: dict[str, Any]) -> str:
    leaders = sorted(report["arms"], key=lambda arm: -arm["pbest"])[:4]
    arms = [f"{a['name']} {a['pbest']:.0%} ({a['clicks']:,}/{a['impressions']:,})" for a in leaders]
    return f"{report['name']}  {report['state']}  {', '.join(arms)}"


def _alert(alert: dict[str, Any]) -> str:
    name, message = alert["experiment"], alert["message"]
    named = not name or message.startswith((f"{name}:", f"{name} "))
    return f"{alert['kind']}  {message if named else f'{name}: {message}'}"


def _dead_letter(letter: dict[str, Any]) -> str:
    return f"{letter['reason']}  {letter['id']}  {letter['message']}  {letter['text'][:200]}"


_DESCRIBE = {"pbest": _pbest, "alerts": _alert, "dead-letters": _dead_letter}
