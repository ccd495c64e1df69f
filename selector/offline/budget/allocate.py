"""Splits a budget over channels by Thompson sampling on a Gamma-Poisson model of conversions."""

from dataclasses import dataclass, field

import numpy as np
from msgspec import Struct
from scipy.special import softmax

from selector.bandit.arrays import Floats
from selector.errors import AdpickError, Conflict
from selector.offline.budget import constraints as guardrails
from selector.offline.budget.channels import Channels
from selector.offline.budget.constraints import CENTS, Campaign, Guardrails, plan_moves

PRIOR_CONVERSIONS = 2
PER_SPEND = 1000  # Rates are conversions for this much spend.
DEFAULT_FLOOR = 0.05
FEW_CONVERSIONS = 3


@dataclass(frozen=True)
class BudgetOptions:
    prior_rate: float | None = None  # The pooled rate if not given.
    floor: float | None = None
    elasticity: float = 0.7
    rails: Guardrails = field(default_factory=Guardrails)
    seed: int = 0


class Channel(Struct, kw_only=True, omit_defaults=True):
    name: str
    spend: float
    conversions: float
    value: float
    pbest: float
    pbest_by_count: float
    share: float
    # The rest is there when the table has daily budgets.
    budget: float | None = None
    target: float | None = None
    proposed: float | None = None
    expected_outcome: float | None = None
    marginal_return: float | None = None
    marginal_return_of_rest: float | None = None
    chance_more_helps: float | None = None
    chance_over_cpa: float | None = None
    reasons: list[str] | None = None


class Allocation(Struct, kw_only=True):
    channels: list[Channel]
    outcome: str  # What is maximised: "value", or "conversions" while no value is recorded.
    prior_rate: float
    floor: float
    notes: list[str]


def allocate(channels: Channels, terms: BudgetOptions) -> Allocation:
    floor = _floor(terms.floor, running := int((~channels.paused).sum()))
    prior_rate = terms.prior_rate or _pooled_rate(channels)
    rates, worth = _draw(channels, prior_rate, np.random.default_rng(terms.seed))
    pbest, by_count = (_wins(draws * ~channels.paused) for draws in (worth, rates))
    rows = [
        Channel(
            name=name,
            spend=round(float(channels.spend[i]), 6),
            conversions=round(float(channels.conversions[i]), 6),
            value=round(float(channels.value[i]), 6),
            pbest=float(pbest[i]),
            pbest_by_count=float(by_count[i]),
            share=0 if channels.paused[i] else floor + (1 - running * floor) * float(pbest[i]),
        )
        for i, name in enumerate(channels.names)
    ]
    if channels.budget is not None:
        _propose(rows, channels, channels.budget, rates, worth, terms)
    elif terms.rails.max_cpa is not None:
        raise AdpickError("--max-cpa limits daily budgets, so the table needs a budget column")
    return Allocation(
        channels=rows,
        outcome="conversions" if worth is rates else "value",
        prior_rate=prior_rate,
        floor=floor,
        notes=_cautions(rows),
    )


def _floor(asked: float | None, count: int) -> float:
    if asked is None:
        return min(DEFAULT_FLOOR, 0.5 / count)
    if asked * count > 1 + 1e-12:
        raise Conflict(
            f"{count} channels cannot each have a floor of {asked:g} of the total. "
            f"Lower --floor to {1 / count:.4g} or less"
        )
    return asked


def _pooled_rate(channels: Channels) -> float:
    if not channels.spend.any():
        raise AdpickError("no channel has any spend, so there is nothing to compare")
    return float(PER_SPEND * (channels.conversions.sum() or 1) / channels.spend.sum())


def _draw(
    channels: Channels, prior_rate: float, random: np.random.Generator
) -> tuple[Floats, Floats]:
    """Draws by channel of conversions, and of outcome, for each PER_SPEND of spend."""
    conversions, count = channels.conversions, len(channels.names)
    size = (int(np.clip(4_000_000 // count, 2000, 400_000)), count)
    exposure = PRIOR_CONVERSIONS / prior_rate + channels.spend / PER_SPEND
    rates = random.standard_gamma(PRIOR_CONVERSIONS + conversions, size) / exposure
    if not (channels.value.any() and conversions.any()):
        return rates, rates
    mean = (channels.value.sum() / conversions.sum() + channels.value) / (1 + conversions)
    return rates, rates * random.gamma(1 + conversions, mean / (1 + conversions), size)


def _wins(draws: Floats) -> Floats:
    return np.bincount(draws.argmax(axis=1), minlength=draws.shape[1]) / len(draws)


def _cautions(rows: list[Channel]) -> list[str]:
    leader = max(rows, key=lambda row: row.pbest)
    if leader.conversions >= FEW_CONVERSIONS or leader.pbest < 2 * leader.pbest_by_count:
        return []
    return [
        f"{leader.name!r} leads on the value of only {leader.conversions:g} conversions. "
        "--max-value caps what one conversion counts for."
    ]


def _propose(
    rows: list[Channel],
    channels: Channels,
    budget: Floats,
    rates: Floats,
    worth: Floats,
    terms: BudgetOptions,
) -> None:
    """Fills in the new daily budgets. A day's outcome is theta × spend ** elasticity."""
    stated, budget = budget, budget * channels.daily
    cents = np.rint(budget * CENTS)
    active, power, max_cpa = cents > 0, terms.elasticity, terms.rails.max_cpa
    if not active.any():
        raise AdpickError(
            "no running channel has a daily budget above 0. For shares only: --budget-column ''"
        )
    # The measured rate is the average return at the daily spend at which it was measured.
    daily = np.divide(
        channels.spend, channels.days, out=budget.copy(), where=channels.spend * channels.days > 0
    )
    theta = worth / PER_SPEND * daily ** (1 - power) * active
    target = _best_split(theta, power) * budget.sum()
    own, rest = _marginal_returns(theta, budget, power)
    helps = (own > rest).mean(axis=0)
    one_sided = np.maximum(0, np.sign(target - budget) * (2 * helps - 1))
    over_cpa = (rates * (max_cpa or np.inf) < PER_SPEND).mean(axis=0)
    judged = (channels.ever_spend >= guardrails.JUDGED_SPEND) & (
        channels.ever_impressions >= guardrails.JUDGED_IMPRESSIONS
    )
    campaigns = [
        Campaign(
            name=row.name,
            budget=int(cents[i]),
            wanted=round((target[i] - budget[i]) * one_sided[i] * CENTS),
            chance_more_helps=helps[i],
            new=active[i] and channels.ever_days[i] < guardrails.NEW_DAYS,
            judged=judged[i],
            over_cpa=over_cpa[i] > guardrails.CPA_CONFIDENCE,
        )
        for i, row in enumerate(rows)
    ]
    for i, (row, move) in enumerate(zip(rows, plan_moves(campaigns, terms.rails), strict=True)):
        row.budget = int(cents[i]) / CENTS
        row.target = round(float(target[i]), 2)
        row.proposed = (int(cents[i]) + move.change) / CENTS
        row.expected_outcome = float(theta[:, i].mean() * row.proposed**power)
        row.marginal_return = float(own[:, i].mean())
        row.marginal_return_of_rest = float(rest[:, i].mean())
        row.chance_more_helps = float(helps[i])
        row.chance_over_cpa = float(over_cpa[i]) if max_cpa else None
        row.reasons = move.reasons
        if not (channels.daily[i] or channels.paused[i]):
            row.budget = row.target = row.proposed = float(stated[i])
            row.reasons = ["Its budget is not a daily one, so it is left as it is."]
        elif active[i] and active.sum() == 1:
            row.reasons = ["No other running channel has a daily budget to trade with."]


def _best_split(theta: Floats, power: float) -> Floats:
    """The shares that equalise marginal returns under each draw, averaged over the draws."""
    with np.errstate(divide="ignore"):
        return np.asarray(softmax(np.log(theta) / (1 - power), axis=1).mean(axis=0))


def _marginal_returns(theta: Floats, budget: Floats, power: float) -> tuple[Floats, Floats]:
    """What one more unit earns in each channel, and spread over the others pro rata."""
    outcome = theta * budget**power
    own = power * outcome / np.where(budget > 0, budget, 1)
    others = (budget.sum() - budget).clip(1 / CENTS)
    rest = power * (outcome.sum(axis=1, keepdims=True) - outcome) / others
    return own, rest
