"""Templates: experiments and arms that come with their traffic, and go when it ends."""

from collections.abc import Collection, Iterable, Sequence
from typing import Annotated

from msgspec import Meta, Struct
from msgspec.structs import asdict, replace

from selector.errors import AdpickError, TooLarge
from selector.experiments.changes import apply_spec, delete, patched
from selector.experiments.changes.checks import name_faults
from selector.experiments.changes.wording import field_changes
from selector.experiments.experiment import Experiment, Name, Options, Spec
from selector.experiments.patterns import matcher
from selector.limits import MAX_ARMS, MAX_EXPERIMENTS


class TemplateSpec(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    match: Name
    options: Options = Options()
    idle_s: Annotated[float, Meta(gt=0, le=1e9)] | None = None
    max_experiments: Annotated[int, Meta(ge=0, le=MAX_EXPERIMENTS)] = 100_000
    max_arms: Annotated[int, Meta(ge=1, le=MAX_ARMS)] = 100


class Template(TemplateSpec, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """All but the spec is the server's to set, and is ignored in a request."""

    name: str = ""
    revision: int = 0
    changed_at: float = 0
    actor: str | None = None
    reason: str | None = None


def check_template(template: Template) -> None:
    if faults := list(name_faults(template.name)):
        raise AdpickError("; ".join(faults))
    control = template.options.control
    adopted(template, None, "example", ["example" if control is None else str(control)], 0)


def describe_template(before: Template | None, after: Template | None) -> list[str]:
    if after is None:
        return ["deleted"]
    if before is None:
        return [f"created for {after.match!r}"]
    own = (field for field in TemplateSpec.__struct_fields__ if field != "options")
    options = field_changes(before.options, after.options, Options.__struct_fields__)
    return [*field_changes(before, after, own), *options]


def best_match(templates: Iterable[Template], name: str) -> Template | None:
    """The most specific: the one whose pattern spells out most characters."""
    matching = (template for template in templates if matcher(template.match)(name))
    return min(matching, key=lambda t: (t.match.count("*") - len(t.match), t.name), default=None)


def lacks(current: Experiment | None, arms: Sequence[str]) -> bool:
    """Whether `adopted` has anything to do."""
    if current is None or current.archived:
        return current is None or current.idle
    return bool(_missing(current, arms))


def adopted(
    template: Template, current: Experiment | None, name: str, arms: Sequence[str], now: float
) -> Experiment:
    """With these arms too. What an operator retired, archived or stopped stays so."""
    if current is None:
        control = template.options.control
        names = dict.fromkeys([*([] if control is None else [str(control)]), *arms])
        spec = Spec(**asdict(template.options), arms=[*names])
    elif not lacks(current, arms):
        return current
    else:
        current = replace(current, archived=False, idle=False)
        if not (missing := _missing(current, arms)):
            return current
        spec = patched(current, {}, missing, ())
    if len(spec.arms) > template.max_arms:
        raise TooLarge(
            f"{name!r} would have {len(spec.arms):,} arms, and the template {template.name!r} "
            f"allows {template.max_arms:,} (max_arms)",
            "quota",
        )
    experiment = apply_spec(current, name, spec, now, set())
    if current is None:
        return replace(experiment, template=template.name)
    named = current.verdict is not None and not current.verdict.watched
    return replace(experiment, verdict=current.verdict) if named else experiment


def retired_for_good(experiment: Experiment, names: Collection[str]) -> Experiment:
    """Traffic no longer brings these arms back, if it was idleness that retired them."""
    arms = (replace(arm, idle=False) if arm.name in names else arm for arm in experiment.arms)
    return replace(experiment, arms=tuple(arms)) if names else experiment


def without_idle(
    experiment: Experiment, idle_s: float, last_shown: Sequence[float], now: float
) -> Experiment:
    """Retires idle arms, archives an idle experiment, and deletes it after as long again."""
    shown = [*last_shown, *[0.0] * (len(experiment.arms) - len(last_shown))]
    idle_since = now - idle_s
    if experiment.archived and not experiment.idle:
        return experiment
    if max(experiment.changed_at, *shown) <= idle_since:
        return (
            delete(experiment) if experiment.idle else replace(experiment, archived=True, idle=True)
        )
    if experiment.idle:
        in_use = max(shown) > idle_since
        return replace(experiment, archived=False, idle=False) if in_use else experiment
    if _is_steered(experiment):
        return experiment
    kept = (experiment.options.control, experiment.verdict and experiment.verdict.winner)
    arms = tuple(
        replace(arm, retired=True, retired_at=now, idle=True)
        if arm.live and arm.name not in kept and max(at, arm.added_at) <= idle_since
        else arm
        for arm, at in zip(experiment.arms, shown, strict=False)
    )
    serves_all = sum(arm.max_share for arm in arms if arm.live) >= 1
    return replace(experiment, arms=arms) if serves_all else experiment


def _is_steered(experiment: Experiment) -> bool:
    """Whether an arm may lack traffic only because an operator has sent it elsewhere."""
    named = experiment.verdict is not None and not experiment.verdict.watched
    held = experiment.pinned is not None or experiment.paused_shares is not None
    return named or held or experiment.options.mode == "observe"


def _missing(current: Experiment, arms: Sequence[str]) -> list[str]:
    present = {arm.name for arm in current.arms if not arm.idle}
    return [arm for arm in dict.fromkeys(arms) if arm not in present]
