"""Printing for commands that report."""

import io
import sys
from typing import Any

import click
import msgspec

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")


def escape_unprintable() -> None:
    """A name that the output's encoding cannot hold is then printed as escapes, as on stderr."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")


def print_json(value: Any) -> None:
    click.echo(msgspec.json.encode(value))


def change(ratio: float, decimals: int = 1) -> str:
    """A relative difference. Over an arm with no clicks, it has next to no upper end."""
    return "over +1,000%" if ratio > 10 else f"{ratio:+.{decimals}%}"
