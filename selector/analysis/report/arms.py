"""Each arm's part of a report. The arrays become lists once, for the whole batch."""

import numpy as np

from selector.analysis.report.schema import ArmReport, Curve, GuardrailReport, OutcomeReport
from selector.bandit.arrays import TINY, Floats
from selector.bandit.belief import Belief
from selector.bandit.counts.tally import CLICK, VALUE
from selector.bandit.decision import Decision
from selector.bandit.inference.estimate import Estimate
from selector.experiments.experiment import Experiment
from selector.policy.document import traffic_shares


class ArmTable:
    def __init__(self, decision: Decision) -> None:
        posterior, ranks, reward = decision.known.posterior, decision.standing, decision.reward
        self._decision, self._by_clicks = decision, reward.name == CLICK
        self._figures = _by_arm(
            reward.shown,
            decision.measure(CLICK).totals,
            *np.moveaxis(_interval(decision.known), -1, 0),
            ranks.pbest.round(12),
            np.maximum(ranks.best[:, None] - posterior.mean, 0),
            posterior.mean,
            posterior.sd,
        ).tolist()
        names = [outcome.name for outcome in decision.rules.outcomes]
        names += [VALUE] if VALUE in decision.tally.outcomes else []
        self._outcomes = {name: outcome_figures(decision, name).tolist() for name in names}

    def arms(
        self, member: int, experiment: Experiment, belief: Belief, now: float
    ) -> list[ArmReport]:
        shares, measuring = traffic_shares(experiment, belief, now), belief.measuring.tolist()
        valued = VALUE if self._decision.tally.bids[member] else None
        valued = valued if self._by_clicks else self._decision.rules.reward
        found = {
            name: figures[member]
            for name, figures in self._outcomes.items()
            if name != VALUE or valued == VALUE or any(events for events, *_ in figures[member])
        }
        reports = []
        for row, arm in enumerate(experiment.arms):
            shown, clicks, low, high, pbest, loss, mean, sd = self._figures[member][row]
            outcomes = {name: OutcomeReport.of(*figures[row]) for name, figures in found.items()}
            reports.append(
                ArmReport(
                    name=arm.name,
                    impressions=round(shown),
                    clicks=round(clicks),
                    ctr=clicks / max(shown, 1),
                    interval=(low, high),
                    pbest=pbest,
                    expected_loss=loss,
                    probability=shares[arm.name],
                    posterior=self._curve(mean, sd),
                    value=outcomes[valued].total if valued in outcomes else None,
                    outcomes=outcomes,
                    guardrails=self._guardrails(member, row) if arm.live else [],
                    measuring=arm.live and measuring[row],
                    retired=arm.retired,
                    disabled=arm.disabled,
                    payload=arm.payload,
                )
            )
        return reports

    def _curve(self, mean: float, sd: float) -> Curve:
        if not self._by_clicks:
            return Curve("normal", mean, sd)
        size = mean * (1 - mean) / (sd**2 + TINY) - 1
        return Curve("beta", mean, sd, mean * size, (1 - mean) * size)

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
