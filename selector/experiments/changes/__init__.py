"""How an experiment changes. Each function is pure; one with no effect returns an equal value."""

from selector.experiments.changes.controls import (
    archive,
    disable,
    enable,
    exclude,
    include,
    pause,
    pin,
    reopen,
    resume,
    stop,
    unpin,
)
from selector.experiments.changes.definition import apply_spec, replaced_models
from selector.experiments.changes.wording import describe

__all__ = [
    "apply_spec",
    "archive",
    "describe",
    "disable",
    "enable",
    "exclude",
    "include",
    "pause",
    "pin",
    "reopen",
    "replaced_models",
    "resume",
    "stop",
    "unpin",
]
