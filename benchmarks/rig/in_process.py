"""The speed of a Python call."""

import time

from benchmarks.rig.cores import measured_core

_CALLS_PER_LOOK = 100


def call_rate(function, seconds):
    """Calls per CPU-second of this whole process, so a client's own threads count too."""
    with measured_core():
        calls, began = 0, time.process_time()
        until = time.monotonic() + seconds
        while time.monotonic() < until:
            for _ in range(_CALLS_PER_LOOK):
                function()
            calls += _CALLS_PER_LOOK
        return calls / (time.process_time() - began)


def rate_over(function, arguments, finish=lambda: None):
    """The same, for one call with each argument, and then one to `finish`."""
    with measured_core():
        began = time.process_time()
        for argument in arguments:
            function(argument)
        finish()
        return len(arguments) / (time.process_time() - began)
