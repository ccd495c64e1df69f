"""Each arm's part of a report. The arrays become lists once, for the whole batch."""

from functools import partial

import numpy as np

from selector.analysis.report.schema import ArmReport, Curve, GuardrailReport, OutcomeReport
from selector.bandit.arrays import TINY, Floats
from selector.bandit.counts.tally import CLICK, VALUE
from selector.bandit.decision import Decision
from selector.bandit.inference.estimate import Estimate
from selector.bandit.inference.posterior import Posterior
from selector.experiments.experiment import Experiment


class ArmTable:
    def __init__(self, decision: Decision, shares: Floats) -> None:
        posterior, ranks, shown = decision.known.posterior, decision.standing, decision.reward.shown
        clicks, self._decision = decision.measure(CLICK).totals, decision
        self._columns = [
            column.tolist()
            for column in (
                shown.round().astype(np.int64),
                clicks.round().astype(np.int64),
                clicks / np.maximum(shown, 1),
                *np.moveaxis(_interval(decision.known), -1, 0),
                ranks.pbest.round(12),
                np.maximum(ranks.best[:, None] - posterior.mean, 0),
                shares,
                decision.measuring & decision.state.live,
            )
        ]
        self._curves = _curves(posterior, decision.reward.name)
        names = [outcome.name for outcome in decision.rules.outcomes]
        names += [VALUE] if VALUE in decision.tally.outcomes else []
        self._outcomes = {name: outcome_figures(decision, name).tolist() for name in names}

    def arms(self, member: int, experiment: Experiment) -> list[ArmReport]:
        columns = [column[member] for column in self._columns]
        reports = [
            ArmReport(
                name=arm.name,
                impressions=shown,
                clicks=clicks,
                ctr=ctr,
                interval=(low, high),
                pbest=pbest,
                expected_loss=loss,
                probability=share,
                posterior=curve,
                measuring=measuring,
                retired=arm.retired,
                disabled=arm.disabled,
                payload=arm.payload,
            )
            for arm, curve, shown, clicks, ctr, low, high, pbest, loss, share, measuring in zip(
                experiment.arms, self._curves[member], *columns, strict=True
            )
        ]
        self._add_outcomes(member, reports)
        if self._decision.checks:
            for row in np.flatnonzero(self._decision.state.live[member]).tolist():
                reports[row].guardrails = self._guardrails(member, row)
        return reports

    def _add_outcomes(self, member: int, reports: list[ArmReport]) -> None:
        reward = self._decision.rules.reward
        valued = VALUE if reward == CLICK and self._decision.tally.bids[member] else reward
        for name, figures in self._outcomes.items():
            if name != VALUE or valued == VALUE or any(events for events, *_ in figures[member]):
                for report, own in zip(reports, figures[member], strict=True):
                    report.outcomes[name] = outcome = OutcomeReport.of(*own)
                    report.value = outcome.total if name == valued else report.value

    def _guardrails(self, member: int, row: int) -> list[GuardrailReport]:
        checks = [] if row == self._decision.state.control[member] else self._decision.checks
        reports = []
        for check in checks:
            lift, low, high = check.lifts[member, row].tolist()
            breached, passed = check.breached[member, row], check.passed[member, row]
            reports.append(
                GuardrailReport(
                    outcome=check.guardrail.outcome,
                    min_lift=check.guardrail.min_lift,
                    max_lift=check.guardrail.max_lift,
                    lift=lift,
                    interval=(low, high),
                    state="breached" if breached else "passed" if passed else "open",
                )
            )
        return reports


def _curves(posterior: Posterior, reward: str) -> list[list[Curve]]:
    mean, sd = posterior.mean, posterior.sd
    size = mean * (1 - mean) / (sd**2 + TINY) - 1
    shape = (mean * size, (1 - mean) * size) if reward == CLICK else ()
    curve = partial(Curve, "beta" if shape else "normal")
    members = zip(*(column.tolist() for column in (mean, sd, *shape)), strict=True)
    return [list(map(curve, *columns, strict=True)) for columns in members]


def outcome_figures(decision: Decision, name: str) -> Floats:
    """[B, K, 6]: the arguments of `OutcomeReport.of`."""
    always = np.full(len(decision.state.live), np.inf)
    measure = decision.measure(name)
    estimate = (
        decision.own if measure is decision.reward else decision.estimate(name, -always, always)
    )
    return _by_arm(
        measure.counts.events.sum(axis=1),
        measure.totals,
        estimate.posterior.mean,
        *np.moveaxis(_interval(estimate), -1, 0),
        1 - (measure.matured.sum(axis=1) + TINY) / (measure.shown + TINY),
    )


def _interval(estimate: Estimate) -> Floats:
    measure = estimate.measure
    lowest = np.where(measure.signed, -np.inf, 0)[..., None]
    return estimate.posterior.interval().clip(lowest, 1 if measure.name == CLICK else np.inf)


def _by_arm(*columns: Floats) -> Floats:
    return np.stack(columns, axis=-1)
