"""Users' names, made safe to show."""

import re

_CONTROLS = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")


def printable(text: str) -> str:
    """With a space for each character that would steer a terminal or reorder the line."""
    return _CONTROLS.sub(" ", text)
