"""Thompson sampling in MABWiser and in River. Each function returns a trained bandit's choice."""

import random


def _log(arms):
    rng = random.Random(0)
    return [(arm, int(rng.random() < 0.01)) for arm in arms for _ in range(1000)]


def mabwiser(arms):
    from mabwiser.mab import MAB, LearningPolicy

    bandit = MAB(arms, LearningPolicy.ThompsonSampling())
    bandit.fit(*map(list, zip(*_log(arms), strict=True)))
    return bandit.predict


def river(arms):
    from river import bandit, proba

    policy = bandit.ThompsonSampling(reward_obj=proba.Beta(), seed=0)
    for arm, click in _log(arms):
        policy.update(arm, click)
    return lambda: policy.pull(arms)
