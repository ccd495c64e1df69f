"""Decodes a record's bytes into dicts and lists: JSON, and the formats of a Schema Registry."""

from collections.abc import Callable
from typing import Any

type Parser = Callable[[bytes], Any]
