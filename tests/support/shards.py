"""One shard in memory: the real encoder and join, with a dictionary where Redis would be."""

from collections import defaultdict

import orjson
from msgspec.structs import replace

from selector.events.mapping import read_click, read_impression, read_outcome
from selector.experiments.changes import apply_spec
from selector.experiments.experiment import Spec
from selector.store.aggregates import AggregateRows
from selector.store.counts.merging import merged
from selector.store.counts.rows import Stored
from selector.store.shard import Head
from streams import blocks
from streams.aggregate.join import Join
from streams.aggregate.watermark import Watermarks
from streams.blocks import Block, Source
from streams.intake.encoder import Catalog, Encoder, Record

NOW = 1_800_000_000
WINDOW_S, GRACE_S = 100, 10
_READERS = {"impressions": read_impression, "clicks": read_click, "outcomes": read_outcome}


def impression(decision_id, ts=NOW, arm="a", **fields):
    event = {"decision_id": decision_id, "experiment": "home", "arm": arm, "ts": ts}
    return "impressions", event | fields


def click(decision_id, ts=NOW, **fields):
    return "clicks", {"decision_id": decision_id, "ts": ts, **fields}


def outcome(decision_id, name, ts=NOW, **fields):
    return "outcomes", {"decision_id": decision_id, "outcome": name, "ts": ts, **fields}


class MemoryShard:
    def __init__(self, arms="ab", **options):
        self.experiments, self.catalog = {}, Catalog()
        self.define(list(arms), **options)
        self.join = Join(self.experiments, Watermarks(), Head(installation="", shards=1).accounting)
        self.letters = []
        self.segments = defaultdict(list)
        self._watermarks, self._rows = None, Stored()
        self._orphans = b""
        self._ends = dict.fromkeys(_READERS, 0)

    def define(self, arms, **options):
        spec = Spec(arms=arms, **{"click_window_s": WINDOW_S} | options)
        experiment = apply_spec(self.experiments.get(1), "home", spec, NOW, set())
        self.experiments[1] = replace(experiment, number=1)
        self.catalog.learn(self.experiments.values())

    def block(self, events=(), at=NOW, watermark=None, **fields):
        """Events published at `at`. `watermark` holds topics back that would have reached it."""
        records = defaultdict(list)
        for topic, event in events:
            value = orjson.dumps(event) if isinstance(event, dict) else event
            record = Record(self._ends[topic], at * 1000, value)
            records[topic].append(record)
            self._ends[topic] += 1
        times = dict.fromkeys(_READERS, at) | (watermark or {})
        template = Block(
            format=blocks.FORMAT,
            sent_ms=at * 1000,
            grace_ms=GRACE_S * 1000,
            partitions=dict.fromkeys(_READERS, 1),
            sources=[Source(t, 0, 1, self._ends[t], times[t] * 1000) for t in _READERS],
        )
        encoder = Encoder(self.catalog, replace(template, **fields))
        for index, (topic, read) in enumerate(_READERS.items()):
            encoder.add(index, read, records[topic])
        return blocks.decode(blocks.encode(encoder.blocks(1)[0]))

    def send(self, *events, **options):
        self.apply(self.block(events, **options))

    def apply(self, *applied):
        for block in applied:
            self.letters += self.join.apply(block)
        update = self.join.drain()
        self._orphans = update.orphans or self._orphans
        self._watermarks = update.watermarks
        for name, segments in update.segments.items():
            self.segments[name] += segments
        for name, count in update.expired.items():
            del self.segments[name][:count]
        for rows in update.rows.values():
            self._rows = self._rows.followed_by(rows)

    def merge(self, *others):
        witnesses = [other.rows.shards[0].counts for other in others]
        [self._rows] = merged([self.experiments[1]], [self._rows], [witnesses])

    def reload(self):
        self.join = Join(
            self.experiments,
            Watermarks.decode(self._watermarks),
            self.join.accounting,
            self._orphans,
        )
        for name, state in self.join.states.items():
            state.restore(self.segments[name])

    @property
    def rows(self):
        return AggregateRows([self._rows], self._orphans)

    @property
    def tally(self):
        return self.rows.tallies(self.experiments[1], NOW).tally

    @property
    def totals(self):
        """Impressions and clicks of each arm."""
        return self.tally.impressions[0].sum(0).tolist(), self.tally.outcomes["click"].events[
            0
        ].sum(0).tolist()

    def earned(self, name):
        """Each arm's events and total."""
        counts = self.tally.outcomes[name]
        return counts.events[0].sum(0).tolist(), counts.totals[0].sum(0).round(6).tolist()

    @property
    def dispositions(self):
        dispositions = {name: count for name, count in self.join.accounting.items() if count}
        assert dispositions.pop("read", 0) == sum(dispositions.values())
        return dispositions
