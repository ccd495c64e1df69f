"""Seeded traffic with everything wrong with it, and the totals that it should come to."""

import random
import threading
import time
from collections import Counter, defaultdict

import numpy as np
import orjson
from confluent_kafka import Producer
from xxhash import xxh3_64_intdigest

from selector.bandit.contextual import features
from selector.bandit.counts.bootstrap import weights
from selector.kafka.topics import Topics

WINDOW_S = 0.5
ARMS = ["a", "b", "c"]
FEATURES = [
    {"name": "device", "categories": ["phone", "tv"]},
    {"name": "hour", "min": 0, "max": 24},
]
OUTCOMES = [{"name": "purchase", "after": "click", "window_s": 86_400}, {"name": "hide"}]
EXPERIMENTS = {
    "plain": {},
    "valued": {"reward": "value", "replicates": 37, "outcomes": OUTCOMES},
    "contextual": {"features": FEATURES},
    "templated": {"outcomes": OUTCOMES},  # Its first impressions create it.
}
OPTIONS = {
    name: {"click_window_s": WINDOW_S, "stop_threshold": None, **options}
    for name, options in EXPERIMENTS.items()
}
GARBAGE = [
    b"",
    b"\xff\xfe",
    b"{",
    b"[]",
    b"null",
    b'{"decision_id": null}',
    b'{"decision_id": 1.5}',
]
TICK_S = 0.05
_MOST_TICKS_BEHIND = 20
_BRISK, _GENTLE = 100, 20  # Impressions a tick.


class Truth:
    """What was sent, counted once. It shares nothing with the join but the weights' hash."""

    def __init__(self):
        self.dispositions = Counter()
        self.shown = defaultdict(list)  # (seed, context, cents or None) by experiment and arm.
        self.outcomes = defaultdict(list)  # Each event's cents, by experiment, arm and outcome.

    def totals(self, name, arm):
        values = [value for _, _, value in self.shown[name, arm]]
        return len(values), sum(value is not None for value in values)

    def moments(self, experiment, arm):
        """Each replicate's XᵀX and Xᵀy, with y in millionths for a value."""
        options, rows = experiment.options, self.shown[experiment.name, arm]
        bits = weights(np.array([row[0] for row in rows], np.uint64), options.replicates)
        encoded = b"".join(b"\x01" + features.encode(options.features, row[1]) for row in rows)
        x = np.frombuffer(encoded, np.int8).reshape(len(rows), -1).astype(float)
        valued = options.reward == "value"
        y = np.array([0 if v is None else v * 10_000 if valued else 1 for _, _, v in rows], float)
        upper = np.triu_indices(x.shape[1])
        return bits.T @ (x[:, upper[0]] * x[:, upper[1]]), bits.T @ (x * y[:, None])


class Traffic:
    """Publishes in the background, a tick at a time. Copies and clicks trail by up to a second."""

    def __init__(self, settings, seed, events):
        """It sends `events` within half a minute or so, and then goes on at a gentle rate."""
        self.truth = Truth()
        self.partitions = [0, 1]  # The others stay idle.
        self._topics = Topics(settings)
        self._random = random.Random(seed)
        self._events = events
        self._due = defaultdict(list)
        self._tick = self._made = 0
        self._failures = []
        self._ending = threading.Event()
        self._thread = threading.Thread(target=self._flow, daemon=True)
        self.producer = Producer(
            {
                "bootstrap.servers": settings.kafka,
                "enable.idempotence": True,
                "queue.buffering.max.messages": 0,
                "reconnect.backoff.max.ms": 500,
                "log_level": 0,
            }
        )

    @property
    def sent(self):
        return self.truth.dispositions.total()

    def start(self):
        self._thread.start()

    def finish(self):
        """Sends what is still due, and returns once Kafka has everything."""
        self._ending.set()
        if self._thread.is_alive():
            self._thread.join()
        while self._due:
            self._send(time.time())
        assert self.producer.flush(120) == 0
        assert not self._failures

    def backfill(self, events, span_s):
        """A backlog, stamped as though it had been published over the last `span_s` seconds."""
        ticks = int(span_s / TICK_S)
        began = time.time() - span_s
        for tick in range(ticks):
            self._step(began + tick * TICK_S, events // ticks)
        while self._due:
            self._send(began + span_s)

    def _step(self, now, impressions):
        for _ in range(impressions):
            self._make(now)
        self._send(now)

    def _flow(self):
        while not self._ending.wait(TICK_S):
            hurried = max(self._events // 500, _BRISK)
            self._step(time.time(), hurried if self.sent < self._events else _GENTLE)

    def _send(self, now):
        records = self._due.pop(self._tick, [])
        self._tick += 1
        self._random.shuffle(records)
        for topic, value, stamp in records:
            self.producer.produce(
                topic,
                value,
                partition=self._random.choice(self.partitions),
                timestamp=stamp or int(now * 1000),
                on_delivery=lambda error, _: error and self._failures.append(error),
            )
        self.producer.poll(0)

    def _plan(self, topic, value, disposition, stamp=None):
        value = orjson.dumps(value) if isinstance(value, dict) else value
        self._due[self._tick + self._random.randrange(_MOST_TICKS_BEHIND)].append(
            (topic, value, stamp)
        )
        self.truth.dispositions[disposition] += 1

    def _copies(self, topic, event):
        self._plan(topic, event, "counted")
        while self._random.random() < 0.12:
            self._plan(topic, event, "duplicate")

    def _make(self, now):
        draw, self._made = self._random.random, self._made + 1
        name, arm = self._random.choice(list(OPTIONS)), self._random.choice(ARMS)
        impression = {"decision_id": self._made, "experiment": name, "arm": arm, "ts": now}
        click = {"decision_id": str(self._made), "ts": now + draw() * WINDOW_S * 0.9}
        if (kind := draw()) < 0.05:
            self._make_fault(int(kind * 160), impression, click)
            return
        if draw() < 0.5:
            impression["unit"] = f"visitor-{int(draw() * 500)}"
        if name == "contextual":
            impression["context"] = {
                "device": self._random.choice(["phone", "tv", "?"]),
                "hour": 24 * draw(),
            }
        self._copies(self._topics.impressions, impression)
        cents = self._random.randrange(1000) if draw() < 0.25 else None
        if cents is not None:
            self._copies(self._topics.clicks, click | {"value": cents / 100})
        if draw() < 0.03:
            self._plan(self._topics.clicks, click | {"ts": now + WINDOW_S + 0.01}, "late")
        if "outcomes" in OPTIONS[name]:
            self._make_outcomes(impression, clicked=cents is not None)
        unit = str(impression.get("unit", self._made)).encode()
        seed = xxh3_64_intdigest(unit, xxh3_64_intdigest(name.encode()))
        self.truth.shown[name, arm].append((seed, impression.get("context"), cents))

    def _make_outcomes(self, impression, clicked):
        draw, events = self._random.random, []
        if draw() < 0.1:
            events.append(("hide", None, 100))
        while clicked and draw() < 0.5:
            order, cents = f"order-{len(events)}", self._random.randrange(1, 10_000)
            events.append(("purchase", order, cents))
            if draw() < 0.3:
                events.append(("purchase", f"refund-of-{order}", -cents))
        shared = {"decision_id": self._made, "ts": impression["ts"] + WINDOW_S * 0.95}
        for outcome, event_id, cents in events:
            event = shared | {"outcome": outcome, "event_id": event_id, "value": cents / 100}
            self._copies(self._topics.outcomes, event)
            self.truth.outcomes[impression["experiment"], impression["arm"], outcome].append(cents)

    def _make_fault(self, kind, impression, click):
        impressions, clicks = self._topics.impressions, self._topics.clicks
        match kind:
            case 0:
                self._plan(
                    self._random.choice([impressions, clicks]),
                    self._random.choice(GARBAGE),
                    "rejected",
                )
            case 1:
                self._plan(
                    impressions, impression | {"experiment": "plain", "arm": "d"}, "rejected"
                )
                self._plan(clicks, click, "rejected")
            case 2:
                self._plan(impressions, impression | {"ts": 0}, "late")
            case 3:
                self._plan(impressions, impression | {"ts": "2100-01-01T00:00:00Z"}, "rejected")
            case 4:
                self._plan(impressions, None, "ignored", stamp=1)
            case 5:
                self._plan(clicks, None, "ignored", stamp=4_102_444_800_000)
            case 6:
                self._plan(self._topics.outcomes, click | {"outcome": "hide"}, "orphan")
            case _:
                self._plan(clicks, click, "orphan")
