"""A select request and its reply. Decoding or converting a request checks it."""

from typing import Annotated, Any

from msgspec import Meta, Struct, ValidationError, convert

from selector.errors import AdpickError
from selector.limits import MAX_ARMS, MAX_CANDIDATES, MAX_ID_LENGTH, MAX_NAME_LENGTH, MAX_SLOTS
from selector.policy.ranking import Candidate

_Name = Annotated[str, Meta(min_length=1, max_length=MAX_NAME_LENGTH)] | int
ArmNames = Annotated[list[_Name], Meta(max_length=MAX_ARMS)]


class SelectRequest(Struct, gc=False):
    """`arms` lists those that are eligible. `slots` of the `candidates` are returned, or one."""

    experiment: _Name
    arms: ArmNames | None = None
    unit: Annotated[str, Meta(max_length=MAX_ID_LENGTH)] | int | None = None
    context: dict[str, Any] | None = None
    candidates: Annotated[list[Candidate], Meta(max_length=MAX_CANDIDATES)] | None = None
    slots: Annotated[int, Meta(ge=1, le=MAX_SLOTS)] | None = None


def to_request(fields: dict[str, Any]) -> SelectRequest:
    """A request from Python values, held to the same rules as one in JSON."""
    try:
        return convert(fields, SelectRequest)
    except (ValidationError, UnicodeError) as error:
        raise AdpickError(str(error)) from None


class Ad(Struct, gc=False, omit_defaults=True):
    """A candidate to show, and its impression event."""

    decision_id: str
    experiment: str
    arm: str
    probability: float
    id: str | int
    ctr: float
    score: float
    unit: str | int | None = None
    context: dict[str, Any] | None = None
    restricted: bool = False
    importance: float | None = None
    rival: str | None = None
    rival_weight: float | None = None
    bid: float | None = None


class Decision(Struct, gc=False, omit_defaults=True):
    """A choice, and its impression event. With `ads`, they are the events instead.

    The id ends in a trace of `restricted`, `importance`, `rival` and `rival_weight`. Keep those
    fields in an impression that has an id of your own.
    """

    decision_id: str
    experiment: str
    arm: str
    probability: float
    payload: Any
    unit: str | int | None = None
    context: dict[str, Any] | None = None
    restricted: bool = False  # Some live arm could not have served it.
    importance: float | None = None
    rival: str | None = None
    rival_weight: float | None = None
    bid: float | None = None  # The first ad's, since that ad has the same id.
    ads: list[Ad] | None = None
