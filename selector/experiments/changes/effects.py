"""What is in force after a change, and what in it may surprise the operator, in sentences."""

from collections.abc import Iterator

from selector.experiments.experiment import Experiment


def in_force(experiment: Experiment) -> str:
    """Follows the order in which select applies the controls."""
    if experiment.deleted:
        return "Its counts and history are gone, and its name is free."
    if experiment.archived:
        return "Selects are refused. Its report stays."
    if experiment.pinned is not None:
        return f"All traffic goes to {experiment.pinned!r} until it is unpinned."
    return " ".join(_unpinned(experiment))


def _unpinned(experiment: Experiment) -> Iterator[str]:
    options, verdict, frozen = experiment.options, experiment.verdict, experiment.paused_shares
    live = [arm.name for arm in experiment.arms if arm.live]
    if options.mode == "observe" and options.control in live:
        yield f"It only observes: selects give the control, {options.control!r}."
        return
    if verdict and verdict.promoted:
        if verdict.winner in live:
            yield f"The winner, {verdict.winner!r}, gets the traffic."
        else:
            yield f"The winner, {verdict.winner!r}, is out, so the next best arm gets the traffic."
        if verdict.watched and options.watch and len(live) > 1:
            yield f"Its rivals keep {options.watch * 100:g}%, so that a change is noticed."
    elif frozen is not None:
        yield "The shares are frozen until it is resumed."
        if 0 < len(starved := [name for name in live if not frozen.get(name)]) < len(live):
            others = f" and {len(starved) - 1:,} more" * (len(starved) > 1)
            yield f"Until then there is no traffic for {starved[0]!r}{others}."
    else:
        yield "Traffic follows what is learned."
    if verdict and not verdict.promoted:
        yield f"The verdict for {verdict.winner!r} waits for an operator."
    if options.holdout and options.control in live:
        yield f"The holdout, {options.holdout * 100:g}% of units, gets {options.control!r}."


def cautions(before: Experiment | None, after: Experiment, now: float) -> Iterator[str]:
    if before is None or after.archived:
        return
    for span in after.exclusions:
        if span not in before.exclusions and span.end > now + 60:  # "Until now", on another clock.
            part = "The span" if span.start > now else "Part of the span"
            yield f"{part} is in the future: traffic then will not count. Check the time zone."
    if before.verdict and not after.verdict:
        yield f"The verdict for {before.verdict.winner!r} is set aside."
    if before.pinned is not None and after.pinned is None:
        yield f"The pin on {before.pinned!r} ends."
