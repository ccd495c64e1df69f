"""Routes for templates. A scoped token reaches those whose pattern lies within its own."""

import time

from litestar import Response, delete, get, put
from litestar.di import NamedDependency as Inject
from litestar.params import FromPath
from msgspec import Struct
from msgspec.structs import replace

from selector.api.access import Caller
from selector.api.admin_service import ChangeRequest
from selector.api.http.routes.dependencies import Nothing, allowing, changing, with_etag
from selector.api.http.routes.results import Change
from selector.errors import NotFound
from selector.experiments.templates import Template, check_template, describe_template
from selector.kafka.control import ControlLog

_TEMPLATE = "/v1/templates/{name:str}"


class Templates(Struct):
    templates: list[Template]
    experiments: dict[str, int]  # How many of each one's experiments exist.


class TemplateResult(Struct):
    """With no `changes`, nothing was written. A dry run's `revision` is the one that it saw."""

    name: str
    revision: int
    changes: list[str]
    dry_run: bool
    template: Template | None


@get("/v1/templates", role="viewer")
async def templates(control: Inject[ControlLog], caller: Inject[Caller]) -> Templates:
    """Every template, by name."""
    await control.catch_up()
    seen = [each for _, each in sorted(control.templates.items()) if caller.allows(each.match)]
    return Templates(seen, {each.name: control.created_by[each.name] for each in seen})


@get(_TEMPLATE, role="viewer", response_type=Template)
async def template(
    control: Inject[ControlLog], caller: Inject[Caller], name: FromPath[str]
) -> Response[Template]:
    """A template. It can be PUT back."""
    await control.catch_up()
    found = _existing(control.templates.get(name), name)
    caller.require(found.match)
    return with_etag(found, found.revision)


@put(_TEMPLATE, **changing("admin"))
async def put_template(
    control: Inject[ControlLog], change: Inject[Change], json: Inject[Template]
) -> TemplateResult:
    """Create a template, or replace it. Experiments that exist keep their options."""
    request = change.request
    request.caller.require(json.match)
    wanted = replace(
        json,
        name=request.name,
        changed_at=time.time(),
        actor=request.caller.name,
        reason=request.reason,
    )
    check_template(wanted)
    return await _replace(control, request, wanted)


@delete(_TEMPLATE, **changing("admin"))
async def delete_template(
    control: Inject[ControlLog], change: Inject[Change], json: Inject[Nothing]
) -> TemplateResult:
    """Delete a template. Its experiments stay."""
    return await _replace(control, change.request, None)


async def _replace(
    control: ControlLog, request: ChangeRequest, wanted: Template | None
) -> TemplateResult:
    result = TemplateResult(request.name, 0, [], request.dry_run, None)

    def edit(current: Template | None) -> Template | None:
        if current or not wanted:
            request.caller.require(_existing(current, request.name).match)
        request.check(current)
        result.revision = current.revision if current else 0
        result.changes = describe_template(current, wanted)
        return (wanted and replace(wanted, revision=result.revision)) if result.changes else current

    result.template = await control.change_template(request.name, edit, request.dry_run)
    result.revision += bool(result.changes) and not request.dry_run
    return result


def _existing(template: Template | None, name: str) -> Template:
    if template is None:
        raise NotFound(f"there is no template {name!r}", "unknown_template")
    return template


handlers = [
    allowing(_TEMPLATE, "DELETE, GET, OPTIONS, PUT"),
    templates,
    template,
    put_template,
    delete_template,
]
