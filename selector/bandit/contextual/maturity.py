"""Keeping impressions that are too young to have been clicked out of the contexts that they fill.

An arm's newest impressions are in the contexts where it now leads. Counted in full, they would make
it look worst just there, and the traffic would swing from arm to arm.
"""

import numpy as np

from selector.bandit.arrays import TINY, Floats


def maturity_weights(impressions: Floats, events: Floats) -> Floats:
    """[..., T, K] from the same, and [..., T] events, for buckets of time with the oldest first.

    A bucket counts by how far its rate has come towards that of the buckets before it. Each arm's
    total stays as it is, since the time effects correct that.
    """
    shown = impressions.sum(axis=-1)
    earlier = (events.cumsum(axis=-1) - events) / (shown.cumsum(axis=-1) - shown + TINY)
    arrived = np.minimum((events + 1) / (shown * earlier + 1), 1)[..., None]
    whole, counted = (
        part.sum(axis=-2, keepdims=True) for part in (impressions, impressions * arrived)
    )
    return np.asarray(arrived * (whole + TINY) / (counted + TINY))
