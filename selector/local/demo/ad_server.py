"""An ad server that uses adpick over HTTP, as a real one would."""

from typing import Any

import msgspec
import numpy as np

from selector.client.connection import Connection
from selector.errors import Unavailable
from selector.limits import MAX_CLICK_WINDOW_S
from selector.local.demo.market import TRUE_CTR, arrive

Report = dict[str, Any]

EXPERIMENT = "home"
VISITOR_EXPERIMENT = "be-the-visitor"

_CREATIVES = {
    "shoes": {"headline": "Run further", "text": "Trail shoes that weigh less than your phone."},
    "flights": {"headline": "Lisbon by Friday", "text": "Weekend fares, one bag included."},
    "coffee": {"headline": "Roasted on Monday", "text": "At your door on Tuesday."},
}

SPECS = {
    # Simulated visitors click at once and have no daily cycle, so a verdict need not wait for
    # either. The floor measures an unlucky runner-up in time for a verdict within the minute.
    EXPERIMENT: {"arms": list(TRUE_CTR), "click_window_s": 2, "min_duration_s": 5, "floor": 0.04},
    # This one gets no simulated traffic, so that a single click on the dashboard shows.
    VISITOR_EXPERIMENT: {
        "arms": [{"name": name, "payload": ad} for name, ad in _CREATIVES.items()],
        "practical_difference": 0.5,
        "prior": {"rate": 0.3},
        "stop_threshold": None,
        "click_window_s": MAX_CLICK_WINDOW_S,  # The dashboard dates every answer at its creation.
    },
}


class AdServer:
    def __init__(self, url: str) -> None:
        self._connection = Connection(url)
        self._rng = np.random.default_rng()
        self.impressions = 0
        self.clicks = 0

    def create_experiments(self) -> None:
        for name, spec in SPECS.items():
            self._call("PUT", f"/v1/experiments/{name}", spec)

    def serve(self, count: int) -> None:
        """Shows an ad to each of `count` new visitors, and publishes what they do."""
        visitors = arrive(count, self._rng)
        requests = [{"experiment": EXPERIMENT, "candidates": c} for c in visitors.candidates()]
        decisions = self._call("POST", "/v1/select/batch", {"requests": requests})["decisions"]
        if failed := next((d["error"] for d in decisions if "error" in d), None):
            raise Unavailable(f"select failed: {failed['message']}")
        shown = [decision["ads"][0] for decision in decisions]
        clicked = visitors.click([ad["id"] for ad in shown])
        clicks = [
            {"decision_id": ad["decision_id"]}
            for ad, yes in zip(shown, clicked, strict=True)
            if yes
        ]
        self._call("POST", "/v1/events", {"impressions": shown, "clicks": clicks})
        self.impressions += len(shown)
        self.clicks += len(clicks)

    def report(self) -> Report:
        return dict(self._call("GET", f"/v1/experiments/{EXPERIMENT}"))

    def unread(self) -> int:
        """Events published that the worker has not read yet."""
        return self.impressions + self.clicks - int(self._call("GET", "/v1/accounting")["read"])

    def _call(self, method: str, path: str, body: Any = None) -> Any:
        content = None if body is None else msgspec.json.encode(body)
        return self._connection.request(method, path, content, timeout_s=30, reply_type=Any)
