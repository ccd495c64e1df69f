"""Experiments, and events for them: of every 100, one is a click and one a repeated impression."""

import random
from dataclasses import dataclass

import msgspec
from confluent_kafka import Producer

from benchmarks.rig.figures import check
from selector.kafka.topics import Topics

GROUP = 100
IMPRESSIONS_PER_GROUP = 98


def spec(arms, **options):
    """It never stops, so that a verdict does not change what is being measured."""
    return {"arms": [f"model-{n}" for n in range(arms)], "stop_threshold": None, **options}


def many(count, arms, **options):
    return {f"slot-{n}": spec(arms, **options) for n in range(count)}


@dataclass
class Sent:
    impressions: int = 0
    clicks: int = 0
    copies: int = 0

    @property
    def events(self):
        return self.impressions + self.clicks + self.copies


class Traffic:
    """Spread evenly over all arms. Records are keyed by decision, which Quix Streams needs."""

    def __init__(self, settings, experiments, contexts=(None,)):
        self.sent = Sent()
        self._topics = Topics(settings)
        self._producer = Producer({"bootstrap.servers": settings.kafka, "log_level": 3})
        self._endings = [
            _ending(name, arm, 1 / len(each["arms"]), context)
            for name, each in experiments.items()
            for arm in each["arms"]
            for context in contexts
        ]

    def build(self, events):
        """Records that count as sent from now on."""
        records = [record for _ in range(events // GROUP) for record in self._group()]
        self.sent.impressions += events // GROUP * IMPRESSIONS_PER_GROUP
        self.sent.clicks += events // GROUP
        self.sent.copies += events // GROUP
        return records

    def impression(self, experiment, arm):
        self.sent.impressions += 1
        return self._impression(_ending(experiment, arm))

    def click(self, impression):
        self.sent.clicks += 1
        return self._click(impression)

    def queue(self, records):
        produce = self._producer.produce
        for record in records:
            try:
                produce(*record)
            except BufferError:
                self.flush()
                produce(*record)
        self._producer.poll(0)

    def flush(self):
        check(not self._producer.flush(60), "Kafka did not take the events")

    def publish(self, records):
        self.queue(records)
        self.flush()

    def send(self, events):
        self.publish(self.build(events))
        return self.sent

    def _group(self):
        endings = random.choices(self._endings, k=IMPRESSIONS_PER_GROUP)
        shown = list(map(self._impression, endings))
        return [*shown, self._click(shown[0]), shown[1]]

    def _impression(self, ending):
        key = b"%032x" % random.getrandbits(128)
        return self._topics.impressions, b'{"decision_id":"' + key + ending, key

    def _click(self, impression):
        key = impression[2]
        return self._topics.clicks, b'{"decision_id":"%b"}' % key, key


def _ending(experiment, arm, probability=None, context=None):
    """What follows the id in a select's reply."""
    fields = {"experiment": experiment, "arm": arm, "probability": probability, "payload": None}
    return b'",' + msgspec.json.encode(fields | ({"context": context} if context else {}))[1:]
