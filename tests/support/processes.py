"""Finding every process that a command started, wherever it ended up in the process tree."""

import contextlib
import os
import signal
import subprocess
import uuid

import psutil

from tests.support.waiting import wait_for


class Family:
    """A command and its descendants.

    They inherit a mark in their environment. Redis writes its title over that, so we also remember
    every descendant that we have seen.
    """

    def __init__(self, command, env=None, **options):
        self.mark = uuid.uuid4().hex
        self.head = subprocess.Popen(
            command,
            env=os.environ | {"TEST_FAMILY": self.mark} | (env or {}),
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            start_new_session=True,
            # As from a terminal, even if the tests run under nohup.
            preexec_fn=lambda: signal.signal(signal.SIGHUP, signal.SIG_DFL),
            **options,
        )
        self._root = psutil.Process(self.head.pid)
        self._seen = {self._root}

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for member in self.members():
            with contextlib.suppress(psutil.NoSuchProcess):
                member.kill()
        print(*self.head.communicate())

    def members(self):
        self._has_ended()
        everyone = psutil.process_iter(["environ", "status"], ad_value=None)
        return [
            p
            for p in everyone
            if p.info["status"] != psutil.STATUS_ZOMBIE
            and (p in self._seen or (p.info["environ"] or {}).get("TEST_FAMILY") == self.mark)
        ]

    def member(self, word):
        """The program that has this word on its command line."""
        (found,) = [p for p in self.members() if p.name() != "sh" and word in " ".join(p.cmdline())]
        return found

    def wait_for(self, condition, timeout_s=180):
        """Gives up at once if the command ends first."""
        wait_for(lambda: any([condition(), self._has_ended()]), timeout_s)
        assert self.head.poll() is None, self.head.communicate()

    def finish(self):
        """Waits for the command, and then for all that it started. Returns its output."""
        wait_for(self._has_ended, timeout_s=280)
        wait_for(lambda: not self.members(), timeout_s=30)
        return self.head.communicate()

    def _has_ended(self):
        with contextlib.suppress(psutil.NoSuchProcess):
            self._seen.update(self._root.children(recursive=True))
        return self.head.poll() is not None
