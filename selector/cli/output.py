"""Printing for commands that report."""

from typing import Any

import click
import msgspec

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")


def print_json(value: Any) -> None:
    click.echo(msgspec.json.encode(value))


def change(ratio: float, decimals: int = 1) -> str:
    """A relative difference. Over an arm with no clicks, it has next to no upper end."""
    return "over +1,000%" if ratio > 10 else f"{ratio:+.{decimals}%}"
