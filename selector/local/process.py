"""A child process that cannot outlive this one."""

import contextlib
import os
import signal
import subprocess
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Self

from selector.errors import Unavailable

START_TIMEOUT_S = 180
STOP_TIMEOUT_S = 30
_LOG_LINES_SHOWN = 12

# The shell becomes the command, and leaves behind a watcher that reads a pipe from us. The system
# closes that pipe however we end, even by SIGKILL, and the watcher then kills the process group.
_TETHER = 'exec 3<&0 </dev/null; (read -r _ <&3; kill -KILL 0) & exec "$@" 3<&-'


class Process:
    """Runs in a process group of its own, logs to its folder, and can be started again."""

    def __init__(
        self,
        name: str,
        command: Sequence[str],
        folder: Path,
        env: Mapping[str, str] | None = None,
    ) -> None:
        self.name = name
        self.command = list(command)
        self.env = dict(env or {})
        self.folder = folder.absolute()
        self.log = self.folder / f"{name.lower()}.log"
        self._child: subprocess.Popen[bytes] | None = None
        self._log_start = 0

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    @property
    def pid(self) -> int:
        assert self._child, f"{self.name} was never started"
        return self._child.pid

    @property
    def exit_code(self) -> int | None:
        return self._child.poll() if self._child else None

    def is_ready(self) -> bool:
        return True

    def start(self) -> None:
        self.launch()
        self.wait_ready()

    def launch(self) -> None:
        self.kill()
        self.folder.mkdir(parents=True, exist_ok=True)
        with self.log.open("ab") as log:
            self._log_start = log.tell()
            self._child = subprocess.Popen(
                ["/bin/sh", "-c", _TETHER, self.name, *self.command],
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                env=os.environ | self.env,
                start_new_session=True,
            )

    def wait_ready(self) -> None:
        deadline = time.monotonic() + START_TIMEOUT_S
        try:
            while not self.is_ready():
                self.check()
                if time.monotonic() > deadline:
                    raise self._failure(f"was not ready after {START_TIMEOUT_S} s")
                time.sleep(0.05)
        except BaseException:
            self.kill()
            raise

    def run(self) -> None:
        """For a command that ends by itself: waits for it, and raises if it fails."""
        self.launch()
        assert self._child
        try:
            if self._child.wait():
                self.check()
        finally:
            self.kill()

    def check(self) -> None:
        """Raises, with the end of the log, if the process has ended."""
        if (code := self.exit_code) is not None:
            raise self._failure(
                f"was killed by signal {-code}" if code < 0 else f"ended with exit code {code}"
            )

    def output(self) -> str:
        """What it has printed since it was last launched."""
        with self.log.open("rb") as log:
            log.seek(self._log_start)
            return log.read().decode(errors="replace")

    def signal(self, number: int) -> None:
        if self._child:
            self._child.send_signal(number)

    def stop(self) -> int | None:
        """Asks it to end, and kills it if it does not. Returns its exit code."""
        try:
            self.signal(signal.SIGTERM)
            self.signal(signal.SIGCONT)
            if self._child:
                with contextlib.suppress(subprocess.TimeoutExpired):
                    self._child.wait(STOP_TIMEOUT_S)
        finally:
            self.kill()
        return self.exit_code

    def kill(self) -> None:
        """Kills it, and whatever it started."""
        if self._child and self._child.stdin and not self._child.stdin.closed:
            # The watcher is in the group until now, so the group's id cannot have been reused.
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self._child.pid, signal.SIGKILL)
            self._child.stdin.close()
            self._child.wait()

    def _failure(self, what: str) -> Unavailable:
        # Indented lines are stack frames, which would push the cause out of sight.
        lines = [line for line in self.output().splitlines() if line[:1].strip()]
        ending = "".join(f"\n  {line[-1000:]}" for line in lines[-_LOG_LINES_SHOWN:])
        return Unavailable(f"{self.name} {what}." + (f" Its log ends:{ending}" if ending else ""))


@contextlib.contextmanager
def running(*processes: Process) -> Iterator[None]:
    """Starts them side by side, and stops them in reverse order."""
    with contextlib.ExitStack() as stack:
        for process in processes:
            stack.callback(process.stop)
            process.launch()
        for process in processes:
            process.wait_ready()
        yield
