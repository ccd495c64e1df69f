"""Quix Streams joining clicks to impressions and dropping copies, in its state store.

It has less to do than adpick: it trusts the producer's keys instead of repartitioning, validates
nothing, and keeps plain totals in memory instead of replicates in a store.

python quix_join.py BOOTSTRAP FOLDER IMPRESSIONS_TOPIC CLICKS_TOPIC
"""

import sys
from collections import Counter
from datetime import timedelta

from quixstreams import Application

WINDOW_AND_GRACE = timedelta(seconds=1800 + 600)

bootstrap, folder, *topics = sys.argv[1:]
impressions, clicks = Counter(), Counter()


def join(event, state):
    """The state belongs to the record's key, which is the decision's id."""
    arm, clicked = state.get("seen", (None, False))
    is_impression = "arm" in event
    if arm if is_impression else clicked:
        return
    if is_impression:
        arm = event["experiment"], event["arm"]
        impressions[arm] += 1
    else:
        clicked = True
    if arm and clicked:
        clicks[tuple(arm)] += 1
    state.set("seen", (arm, clicked), ttl=WINDOW_AND_GRACE)


app = Application(
    broker_address=bootstrap,
    consumer_group="quix-peer",
    auto_offset_reset="earliest",
    state_dir=folder,
)
shown, clicked = (app.dataframe(app.topic(name)) for name in topics)
shown.concat(clicked).update(join, stateful=True)
app.run()
print("counted", impressions.total(), clicks.total())
