"""Whether an experiment should stop or reopen now, and if it does not stop, why not, in words."""

from functools import cached_property

from selector.analysis.report.schema import Warning
from selector.analysis.report.warnings import HOLD_THE_VERDICT, utc
from selector.bandit.counts.periods import DAY_S
from selector.bandit.counts.tally import CLICK
from selector.bandit.decision import Decision, Hold
from selector.bandit.inference.comparison import selected_lift, value_remaining
from selector.bandit.inference.stopping import MIN_EVENTS
from selector.experiments.experiment import Experiment, Reopening, Verdict


class Verdicts:
    def __init__(self, decision: Decision, now: float) -> None:
        self._decision, self._now = decision, now

    def reopening(self, member: int, experiment: Experiment) -> Reopening | None:
        """A winner that an operator named stands, and with features there is no one leader."""
        decision, verdict = self._decision, experiment.verdict
        if experiment.archived or experiment.options.features or (verdict and not verdict.watched):
            return None
        leader, since = experiment.arms[decision.favourite[member]].name, experiment.evidence_from
        if decision.changed[member]:
            change = decision.change
            since = int(decision.tally.starts_s[member, change.period[member]])
            cause = (
                f"Since {utc(since)}, {experiment.arms[change.rival[member]].name!r} has earned "
                f"{change.after[member]:.3g} times as much as {leader!r}, against "
                f"{change.before[member]:.3g} before. The older evidence is set aside."
            )
        elif decision.overturned[member]:
            harmful = decision.breached[member, decision.favourite[member]]
            cause = f"{leader!r} has " + ("breached a guardrail." if harmful else "been overtaken.")
        else:
            return None
        winner = verdict.winner if verdict else None
        return Reopening(at=self._now, cause=cause, evidence_from=since, winner=winner)

    def verdict(
        self, member: int, experiment: Experiment, warnings: list[Warning]
    ) -> tuple[Verdict | None, str | None, float | None]:
        """A new verdict, what the report says of it, and the days that it may yet take."""
        if experiment.archived or (experiment.verdict and experiment.verdict.promoted):
            return None, None, None
        if reason := _barred(experiment):
            return None, reason, None
        hold = Hold(self._decision.hold[member])
        if hold is Hold.NONE:
            return self._new_verdict(member, experiment), "It is about to stop.", 0
        if hold is Hold.WARNING:
            message = next(each.message for each in warnings if each.kind in HOLD_THE_VERDICT)
            return None, f"The verdict is on hold. {message}", None
        reason, days = self._reason(member, experiment, hold), self._days[member]
        if days is not None:
            reason += f" At this traffic a verdict is about {_in_words(days)} away."
        return None, reason, days

    @cached_property
    def _days(self) -> list[float | None]:
        """To two figures, which is more than the estimate deserves."""
        days = (self._decision.time_to_verdict_s / DAY_S).tolist()
        return [max(float(f"{each:.2g}"), 0.001) if each < 1e6 else None for each in days]

    def _reason(self, member: int, experiment: Experiment, hold: Hold) -> str:
        decision, options, race = self._decision, experiment.options, self._decision.race
        leader, forced = repr(experiment.arms[race.leader[member]].name), options.forced_impressions
        kind = "click" if decision.reward.window_s == options.click_window_s else options.reward
        whose = f"whose {kind} window of {decision.reward.window_s:,.10g} s has closed"
        match hold:
            case Hold.UNMEASURED:
                shown = decision.closed_impressions[member]
                row = min(decision.contenders[member].nonzero()[0], key=shown.__getitem__)
                has = f"{experiment.arms[row].name!r} has {shown[row]:,.0f}"
                return f"Each arm needs {forced:,} impressions {whose}; {has}."
            case Hold.TOO_SHORT:
                return (
                    f"Each arm's impressions must span {options.min_duration_s:,.0f} s "
                    f"(min_duration_s); the newest arm's span {decision.duration_s[member]:,.0f} s."
                )
            case Hold.RESUMED:
                needed, fresh = (
                    forced * decision.contenders[member].sum(),
                    decision.fresh_impressions,
                )
                has = f"it has {fresh[member]:,.0f}"
                return f"Reopened, it needs {needed:,} new impressions {whose}; {has}."
            case Hold.FEW_EVENTS:
                events = "clicks" if options.reward == CLICK else "events"
                return (
                    f"{leader} leads, but on what is worth {int(race.events[member])} independent "
                    f"{events} with a closed window; a verdict needs {MIN_EVENTS}."
                )
            case Hold.UNSURE:
                return (
                    f"On closed windows {leader} is {race.pbest[member]:.2%} likely to be best; "
                    f"with this much evidence a verdict needs {race.needed[member]:.2%}."
                )
            case Hold.DISPUTED:
                return (
                    f"{leader} is best on closed windows, but newer impressions do not yet agree."
                )
            case Hold.UNSTEADY:
                return f"{leader} leads, but its advantage has not held over the whole time."
            case Hold.GUARDRAIL:
                at = member, race.leader[member]
                names = ", ".join(c.guardrail.outcome for c in decision.checks if not c.passed[at])
                return f"{leader} leads, but is not yet shown to be within its guardrails: {names}."
        return f"{leader} leads on clicks, but another arm may yet prove to earn more revenue."

    def _new_verdict(self, member: int, experiment: Experiment) -> Verdict:
        decision, race, tally = self._decision, self._decision.race, self._decision.tally
        leader, over = (
            race.leader[member],
            decision.baseline(race.leader, decision.closed.posterior),
        )
        posterior, closed = (
            decision.closed.posterior.pick(member),
            decision.closed_span.holds(tally),
        )
        lift, *interval = selected_lift(posterior.of(leader), posterior.of(over[member]))[
            0
        ].tolist()
        loses_revenue = bool(decision.loses_revenue[member])
        evidence = {
            "pbest": float(race.pbest[member]),
            "impressions": round(tally.impressions[member, closed[member]].sum()),
            "clicks": round(tally.outcomes[CLICK].totals[member, closed[member]].sum()),
            "closed_to": int(tally.ends_s[member, closed[member]].max()),
            "lift": lift,
            "lift_interval": interval,
            "lift_over": experiment.arms[over[member]].name,
            "lift_established": bool(decision.established(race.leader)[member]),
            "value_remaining": float(
                value_remaining(posterior, leader, decision.contenders[member])
            ),
            **({"loses_revenue": True} if loses_revenue else {}),
        }
        return Verdict(
            winner=experiment.arms[leader].name,
            reason="pbest" if race.best[member] else "no_difference",
            at=self._now,
            promoted=experiment.options.on_verdict == "promote" and not loses_revenue,
            evidence=evidence,
        )


def _in_words(days: float) -> str:
    """In the largest unit of which it is two or more."""
    units = ((days, "day"), (days * 24, "hour"))
    count, unit = next((each for each in units if each[0] >= 2), (days * 1440, "minute"))
    return f"{round(count):,} {unit}{'s' * (round(count) != 1)}"


def _barred(experiment: Experiment) -> str | None:
    if verdict := experiment.verdict:
        but = ", but earns less revenue," if verdict.evidence.get("loses_revenue") else ","
        return f"{verdict.winner!r} has won{but} and waits for an operator to promote it."
    if experiment.options.stop_threshold is None:
        return "It never stops by itself: stop_threshold is null."
    if experiment.options.features:
        return "With features, each context has its own best arm, so there is no single winner."
    if experiment.paused_shares is not None:
        return "It is paused."
    if experiment.pinned is not None:
        return f"It is pinned to {experiment.pinned!r}."
    if sum(arm.live for arm in experiment.arms) < 2:
        return "It has only one live arm, so there is nothing to compare."
    return None
