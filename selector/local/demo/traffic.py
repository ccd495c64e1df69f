"""The pace of the demo's traffic."""

import time
from collections.abc import Callable, Iterator

from selector.local.demo.ad_server import AdServer, Report

TICK_S = 0.25  # The table is redrawn this often.
BATCH = 250  # Visitors in a request: small enough for a tick to end on time.
SETTLE_S = 5  # For the last events to be counted, which normally takes under a second.

# The in-memory broker silently drops all but the last 5 MiB of a partition, so the traffic waits
# for the worker. This many events take about 3 MiB.
MAX_UNREAD = 15_000


def rate_per_s(elapsed_s: float) -> float:
    """Slow enough at first to watch it learn, then fast enough to reach a verdict in time."""
    return min(1000 * 2 ** min(elapsed_s / 4, 10), 20_000)


def run_traffic(server: AdServer, seconds: float, check: Callable[[], None]) -> Iterator[Report]:
    """Yields the report as it moves, until the verdict or the time is up, or `check` raises."""
    start = time.monotonic()
    while (now := time.monotonic()) < start + seconds:
        check()
        report = server.report()
        if report["state"] in ("stopped", "archived"):
            break
        yield report
        due = min(int(rate_per_s(now - start) * TICK_S), MAX_UNREAD - server.unread())
        while due > 0 and time.monotonic() < now + TICK_S:
            server.serve(min(due, BATCH))
            due -= BATCH
        time.sleep(max(0, now + TICK_S - time.monotonic()))


def final_report(server: AdServer) -> Report:
    """The report once it counts everything that was sent, or as it stands after a short wait."""
    deadline = time.monotonic() + SETTLE_S
    while True:
        report = server.report()
        counted = [report["impressions"], report["clicks"]]
        if counted == [server.impressions, server.clicks] or time.monotonic() > deadline:
            return report
        time.sleep(0.05)
