"""`adpick worker`, with a short session so that failovers are quick, and a place to die.

CRASH="module:Class.function before|after|during N [TEXT]" kills the process at the Nth call whose
arguments show TEXT. `during` is for `send_all`: it dies with one of several messages in Kafka.
"""

import itertools
import os
import pkgutil
import signal

import streams.group
from selector.cli.main import main


def crash_at(target, when, nth, text=""):
    owner_name, _, name = target.rpartition("." if "." in target.partition(":")[2] else ":")
    owner = pkgutil.resolve_name(owner_name)
    original, calls = getattr(owner, name), itertools.count(1)

    async def doomed(*args):
        eligible = (when != "during" or len(args[1]) > 1) and (not text or text in repr(args))
        if not eligible or next(calls) != int(nth):
            return await original(*args)
        if when != "before":
            await (original(*args) if when == "after" else original(args[0], args[1][:1]))
        os.kill(os.getpid(), signal.SIGKILL)

    setattr(owner, name, doomed)


if __name__ == "__main__":
    if os.environ.get("ADPICK_CHAOS") != "long":
        streams.group.SESSION_TIMEOUT_S = 2
    if crash := os.environ.get("CRASH"):
        crash_at(*crash.split())
    main()
