"""Events at a steady rate, from a process of their own, for a set time or until SIGTERM."""

import json
import signal
import sys
import threading
import time

from benchmarks.rig.cores import unmeasured
from benchmarks.rig.traffic import GROUP, Sent, Traffic
from selector.local.process import Process
from selector.settings import Settings

_TICK_S = 0.005
_MOST_AT_ONCE = 5000


class Stream(Process):
    def __init__(self, adpick, experiments, rate, seconds):
        arguments = json.dumps([experiments, rate, seconds])
        command = [sys.executable, "-m", __name__, arguments]
        super().__init__("Stream", command, adpick.worker.folder, adpick.settings.environ())

    def is_ready(self):
        return "started" in self.output()

    def finish(self, sent):
        """Adds what it sent to `sent`, and returns the rate that it really held."""
        if self.stop():
            self.check()
        seconds, *counts = json.loads(self.output().splitlines()[-1])
        streamed = Sent(*counts)
        for name, count in vars(streamed).items():
            setattr(sent, name, getattr(sent, name) + count)
        return streamed.events / seconds


def streaming(adpick, experiments, rate, seconds):
    return unmeasured(Stream(adpick, experiments, rate, seconds))


def _publish(experiments, rate, seconds):
    stopping = threading.Event()
    signal.signal(signal.SIGTERM, lambda *_: stopping.set())
    traffic, began = Traffic(Settings(), experiments), time.monotonic()
    print("started", flush=True)
    while (elapsed := time.monotonic() - began) < seconds and not stopping.is_set():
        due = min(int(elapsed * rate) - traffic.sent.events, _MOST_AT_ONCE)
        if due >= GROUP:
            traffic.queue(traffic.build(due))
        if due < _MOST_AT_ONCE:
            time.sleep(_TICK_S)
    traffic.flush()
    print(json.dumps([time.monotonic() - began, *vars(traffic.sent).values()]))


if __name__ == "__main__":
    _publish(*json.loads(sys.argv[1]))
