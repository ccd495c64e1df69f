"""A click log: one row for each impression."""

from dataclasses import replace

from selector.offline.tables.cells import FLAG, NAME, PROBABILITY
from selector.offline.tables.reader import Column

ARM = Column("arm", NAME, ("variant", "model", "creative", "item id", "action"))
CLICK = Column("click", FLAG, ("clicked", "clicks"))
LOGGED = Column("probability", PROBABILITY, ("propensity", "propensity score"))


def headed(column: Column, heading: str | None) -> Column:
    """The column under the heading that the user named, if they named one."""
    return replace(column, name=heading, aliases=()) if heading else column
