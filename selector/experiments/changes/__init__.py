"""How an experiment changes. Each function is pure; one with no effect returns an equal value."""

from selector.experiments.changes.controls import (
    archive,
    delete,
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
from selector.experiments.changes.definition import apply_spec, patched, replaced_models, spec_of
from selector.experiments.changes.effects import cautions, in_force
from selector.experiments.changes.wording import describe

__all__ = [
    "apply_spec",
    "archive",
    "cautions",
    "delete",
    "describe",
    "disable",
    "enable",
    "exclude",
    "in_force",
    "include",
    "patched",
    "pause",
    "pin",
    "reopen",
    "replaced_models",
    "resume",
    "spec_of",
    "stop",
    "unpin",
]
