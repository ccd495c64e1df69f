"""Routes that create, edit and delete experiments."""

import asyncio
import contextlib
import dataclasses
import time
from collections.abc import Callable, Collection
from typing import Annotated, Any

from litestar import delete, patch, put
from litestar.di import NamedDependency as Inject
from msgspec import UNSET, Meta, Struct, defstruct
from msgspec.structs import asdict, fields

from selector.api.admin_service import existing
from selector.api.http.routes.dependencies import (
    EXPERIMENT,
    AnyRequest,
    Nothing,
    changing,
    json_fields,
)
from selector.api.http.routes.results import Change, ChangeResult
from selector.api.reporter import Reporter
from selector.errors import AdpickError, Conflict, ErrorReply, Problem, Unavailable
from selector.experiments import changes
from selector.experiments.changes.round_trip import Definition, read_spec
from selector.experiments.experiment import ArmSpec, Experiment, Name, Options, Spec
from selector.experiments.templates import retired_for_good
from selector.limits import MAX_ARMS, MAX_DEFINITIONS

_ARMS = Meta(max_length=MAX_ARMS)

OptionChanges: Any = defstruct(
    "OptionChanges",
    [(each.name, each.type, UNSET) for each in fields(Options)],
    forbid_unknown_fields=True,
)


class Patch(Struct, forbid_unknown_fields=True):
    """What it leaves out stays as it is."""

    options: OptionChanges = UNSET
    add_arms: Annotated[list[Name | int | ArmSpec], _ARMS] = []
    retire_arms: Annotated[list[Name | int], _ARMS] = []


class Definitions(Struct, forbid_unknown_fields=True):
    """By name, each as the body of its own PUT."""

    experiments: Annotated[dict[str, Any], Meta(max_length=MAX_DEFINITIONS)]


class Refused(Struct):
    name: str
    error: Problem


class Results(Struct):
    """In the order given: a ChangeResult for each, or its `name` and an `error`."""

    experiments: list[Any]


async def _provide_spec(request: AnyRequest) -> Spec:
    return read_spec(await json_fields(request))


@put(EXPERIMENT, dependencies={"json": _provide_spec}, also_takes=Definition, **changing("admin"))
async def apply(
    change: Inject[Change], json: Inject[Spec], reporter: Inject[Reporter]
) -> ChangeResult:
    """Create an experiment, or update it. It also takes what /definition gives."""
    return await _define(change, reporter, lambda _: json)


@put("/v1/experiments", **changing("admin", after_request=None))
async def apply_many(
    change: Inject[Change], json: Inject[Definitions], reporter: Inject[Reporter]
) -> Results:
    """Create or update many. Each is taken or refused by itself."""

    async def one(name: str, body: Any) -> ChangeResult | Refused:
        request = dataclasses.replace(change.request, name=name, action="apply")
        try:
            request.caller.require(name)
            spec = read_spec(body)
            own = dataclasses.replace(change, request=request, forecast=False)
            return await _define(own, reporter, lambda _: spec)
        except AdpickError as error:
            return Refused(name, ErrorReply.of(error).error)

    async with asyncio.TaskGroup() as group:
        tasks = []
        for name, body in json.experiments.items():
            tasks.append(group.create_task(one(name, body)))
            await asyncio.sleep(0)  # Selects run in between.
    return Results([task.result() for task in tasks])


@patch(EXPERIMENT, **changing("operator"))
async def edit(
    change: Inject[Change], json: Inject[Patch], reporter: Inject[Reporter]
) -> ChangeResult:
    """Change some options, and add or retire arms."""
    given = asdict(json.options) if json.options else {}
    options = {name: value for name, value in given.items() if value is not UNSET}
    retired = {str(arm) for arm in json.retire_arms}

    def spec(current: Experiment | None) -> Spec:
        current = existing(current, change.request.name)
        return changes.patched(current, options, json.add_arms, retired)

    return await _define(change, reporter, spec, retired)


@delete(EXPERIMENT, action="delete", **changing("admin"))
async def remove(change: Inject[Change], json: Inject[Nothing]) -> ChangeResult:
    """Free an archived experiment's data and its name."""
    return await change.update(changes.delete)


async def _define(
    change: Change,
    reporter: Reporter,
    spec_for: Callable[[Experiment | None], Spec],
    retired: Collection[str] = (),
) -> ChangeResult:
    """An arm is taken to have data, unless that bars the change and Redis says that it has none."""
    name, empty = change.request.name, set[str]()
    remodelled: Experiment | None = None

    def defined(current: Experiment | None) -> Experiment:
        nonlocal remodelled
        spec = spec_for(current)
        replaced = changes.replaced_models(current, spec) if current else set()
        remodelled = current if replaced else None
        applied = changes.apply_spec(current, name, spec, time.time(), replaced - empty)
        return retired_for_good(applied, retired)

    try:
        return await change.upsert(defined)
    except Conflict:
        if (seen := remodelled) is None:
            raise
    with contextlib.suppress(Unavailable):
        empty = {arm.name for arm in seen.arms} - await reporter.arms_with_data(seen)
    return await change.upsert(defined)


handlers = [apply, apply_many, edit, remove]
