"""Choosing by context, beside Vowpal Wabbit's bagging: regret on one stream, and speed.

python -m benchmarks.context
"""

import random
import statistics
import time
from functools import partial

import numpy as np
import rich
import vowpalwabbit

from selector.offline.simulate.contextual.players import ContextualService
from selector.offline.simulate.contextual.runs import WorldTrial
from selector.offline.simulate.contextual.worlds import WORLDS
from selector.offline.simulate.runs import run_trials
from selector.policy.choice import Policy
from selector.policy.document import build_document
from selector.policy.messages import to_request

REQUESTS_PER_POLICY = 5000
"""A new policy starts with an empty cache, so the timing includes building each."""


class Bag:
    """`--cb_explore K --bag 5`: one line of text a request, and a fixed set of actions."""

    def __init__(self, world):
        self.world, self.arms = world, world.rates.shape[1]
        self.vw = vowpalwabbit.Workspace(f"{self.reduction()} --bag 5 --quiet")

    def reduction(self):
        return f"--cb_explore {self.arms}"

    def example(self, context, arm=None, label=""):
        action = "" if arm is None else f"{arm + 1}:{label}"
        return f"{action} |User {self.words(context)}"

    def words(self, context):
        """Numbers are scaled to 0-1, as ours are, since gradient descent depends on it."""
        return " ".join(
            f"{f.name}={context[f.name]}" if f.categories else f"{f.name}:{context[f.name] / f.max}"
            for f in self.world.features
        )

    def chances(self):
        pmfs = np.array([self.vw.predict(self.example(c)) for c in self.world.contexts])
        self.served = pmfs / pmfs.sum(axis=1, keepdims=True)
        return self.served

    def show(self, batch, arms):
        pass

    def reward(self, batch, arms, rewards):
        chances = self.served[batch.kinds, arms]
        for kind, arm, reward, chance in zip(batch.kinds, arms, rewards, chances, strict=True):
            self.vw.learn(self.example(self.world.contexts[kind], arm, f"{-reward}:{chance}"))

    def decide(self, contexts):
        actions = range(self.arms)
        for context in contexts:
            random.choices(actions, self.vw.predict(self.example(context)))


class BagWithActionFeatures(Bag):
    """`--cb_explore_adf -q UA --bag 5`, the form of its tutorial on personalising content."""

    def reduction(self):
        return "--cb_explore_adf -q UA"

    def example(self, context, arm=None, label=""):
        lines = [f"|Action arm={row}" for row in range(self.arms)]
        if arm is not None:
            lines[arm] = f"0:{label} {lines[arm]}"
        return [f"shared |User {self.words(context)}", *lines]


class Ours(ContextualService):
    def decide(self, contexts):
        policy, name = Policy(self.document), self.experiment.name
        for context in contexts:
            policy.select(to_request({"experiment": name, "context": context}))

    def chances(self):
        self.document = build_document(self.experiment, self.belief(), now=1)
        return super().chances()


PEERS = {"vw --cb_explore --bag": Bag, "vw --cb_explore_adf --bag": BagWithActionFeatures}


def requests(world, rng):
    """Numbers take any value in their range here, so that few requests are alike."""
    columns = {
        f.name: rng.choice(f.categories, REQUESTS_PER_POLICY).tolist()
        if f.categories
        else rng.uniform(f.min, f.max, REQUESTS_PER_POLICY).round(2).tolist()
        for f in world.features
    }
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def measure(build_world, build_player, seed):
    """Regret, and then the trained player's decisions per CPU-second."""
    rng = np.random.default_rng(seed)
    world = build_world(rng)
    player = build_player(world)
    regret = run_trials("", [WorldTrial(world, player, rng)], world.impressions).summary.regret
    contexts, began = requests(world, rng), time.process_time()
    player.decide(contexts)
    return float(regret), len(contexts) / (time.process_time() - began)


def compare(build_world, runs):
    figures = {}
    for name, build_player in {"adpick": Ours, **PEERS}.items():
        regrets, speeds = zip(
            *map(partial(measure, build_world, build_player), range(runs)), strict=True
        )
        figures[name] = {
            "regret": statistics.mean(regrets),
            "decisions_per_s": statistics.median(speeds),
        }
    ours, peers = figures["adpick"], [figures[name] for name in PEERS]
    return figures | {
        "regret_ratio": ours["regret"] / min(peer["regret"] for peer in peers),
        "speed_ratio": ours["decisions_per_s"] / max(peer["decisions_per_s"] for peer in peers),
    }


def run(runs=3, worlds=("segments", "thirty-actions")):
    """For each world: each player's figures, and ours as ratios to the best peer's."""
    return {name: compare(WORLDS[name], runs) for name in worlds}


if __name__ == "__main__":
    rich.print_json(data=run())
