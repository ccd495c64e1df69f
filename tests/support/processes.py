"""Finding every process that a command started, wherever it ended up in the process tree."""

import contextlib
import os
import signal
import subprocess
import uuid

import psutil

from tests.support.waiting import wait_for


class Family:
    """A command and its descendants, which inherit a mark in their environment."""

    def __init__(self, command, env=None, **options):
        self.mark = uuid.uuid4().hex
        self.head = subprocess.Popen(
            command,
            # Redis otherwise writes its title over its environment.
            env=os.environ | {"TEST_FAMILY": self.mark, "SPT_NOENV": "1"} | (env or {}),
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            start_new_session=True,
            # As from a terminal, even if the tests run under nohup.
            preexec_fn=lambda: signal.signal(signal.SIGHUP, signal.SIG_DFL),
            **options,
        )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for member in self.members():
            with contextlib.suppress(psutil.NoSuchProcess):
                member.kill()
        print(*self.head.communicate())

    def members(self):
        everyone = psutil.process_iter(["environ"], ad_value=None)
        return [p for p in everyone if (p.info["environ"] or {}).get("TEST_FAMILY") == self.mark]

    def member(self, word):
        """The program that has this word on its command line."""
        (found,) = [p for p in self.members() if p.name() != "sh" and word in " ".join(p.cmdline())]
        return found

    def wait_for(self, condition, timeout_s=180):
        """Gives up at once if the command ends first."""
        wait_for(lambda: condition() or self.head.poll() is not None, timeout_s)
        assert self.head.poll() is None, self.head.communicate()

    def finish(self):
        """Waits for the command, and then for all that it started. Returns its output."""
        output = self.head.communicate(timeout=280)
        wait_for(lambda: not self.members(), timeout_s=30)
        return output
