"""A team with one experiment, an ad server and a terminal."""

import itertools
import json
from collections import Counter

from selector.kafka.topics import Topics
from tests.support import calls
from tests.support.commands import adpick
from tests.support.topics import publish, read_topic
from tests.support.waiting import wait_for

HOUR_S = 3600
DAY_S = 24 * HOUR_S


class Team:
    def __init__(self, stack, name, folder):
        self.name, self.folder = name, folder
        self.settings, self.http = stack.settings, stack.http
        self.topics = Topics(stack.settings)
        self._ids = (f"{name}-{number}" for number in itertools.count())
        self._clicks_owed = Counter()

    def apply(self, *flags, **definition):
        path = self.folder / "experiments.json"
        path.write_text(
            json.dumps({self.name: {"click_window_s": 1, "min_duration_s": 0, **definition}})
        )
        return adpick(self.settings, "apply", path, *flags)

    def run(self, command, *args, **options):
        return adpick(self.settings, command, self.name, *args, **options)

    def report(self):
        return calls.report(self.http, self.name)

    def report_when(self, **fields):
        def matching():
            report = self.report()
            return report if fields.items() <= report.items() else None

        try:
            return wait_for(matching)
        except AssertionError:
            raise AssertionError(f"never {fields}: {self.report()}") from None

    def counts(self):
        return calls.counts(self.http, self.name)

    def shares(self):
        return {arm["name"]: arm["probability"] for arm in self.report()["arms"]}

    def warnings(self):
        return [(each["kind"], each["arm"]) for each in self.report()["warnings"]]

    def accounting(self):
        return self.http.get("/v1/accounting").raise_for_status().json()

    def read(self, topic):
        return read_topic(self.settings.kafka, topic)

    def alerts(self):
        """Each once, as a consumer that goes by their ids sees them."""
        ours = [each for each in self.read(self.topics.alerts) if each["experiment"] == self.name]
        return list({each["id"]: each for each in ours}.values())

    def alert(self, kind):
        """Waits for one of this kind, and gives the newest."""
        return wait_for(lambda: [each for each in self.alerts() if each["kind"] == kind])[-1]

    def select(self, count=0, units=(), **fields):
        request = {"experiment": self.name, **fields}
        requests = [request | {"unit": unit} for unit in units or [None] * count]
        reply = self.http.post("/v1/select/batch", json={"requests": requests})
        return reply.raise_for_status().json()["decisions"]

    def assigned(self, counts, **fields):
        """Impressions for arms that the team chose itself."""
        return [
            {"decision_id": next(self._ids), "experiment": self.name, "arm": arm, **fields}
            for arm, count in counts.items()
            for _ in range(count)
        ]

    def clicks(self, impressions, rates, **fields):
        """Each arm is clicked at exactly its rate, so no test depends on luck."""
        clicks = []
        for each in impressions:
            self._clicks_owed[each["arm"]] += rates[each["arm"]]
            if self._clicks_owed[each["arm"]] > 0.5:
                self._clicks_owed[each["arm"]] -= 1
                clicks.append({"decision_id": each["decision_id"], "ts": each.get("ts"), **fields})
        return clicks

    def traffic(self, times, counts, rates, **fields):
        """The same impressions at each of the times, and their clicks."""
        impressions = [each for ts in times for each in self.assigned(counts, ts=ts, **fields)]
        return impressions, self.clicks(impressions, rates)

    def send(self, impressions, clicks):
        """Clicks go first and wait, so the evaluator never sees an impression without its click."""
        self.publish(self.topics.clicks, clicks)
        self.publish(self.topics.impressions, impressions)

    def publish(self, topic, records):
        """Returns once the worker has read them."""
        goal = self.accounting()["read"] + len(records)
        publish(self.settings.kafka, topic, records)
        wait_for(lambda: self.accounting()["read"] >= goal)

    def show(self, decisions, rates):
        self.send(decisions, self.clicks(decisions, rates))
