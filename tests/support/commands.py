"""Running `adpick` as an operator would."""

import json
import os
import subprocess

from click.testing import CliRunner

from selector.cli.main import main
from selector.local.adpick import ADPICK

# They configure logging, which must not happen to the tests' own process.
_OWN_PROCESS = ("backup", "doctor", "rebuild", "redrive", "restore", "tail", "worker")


def adpick(settings, *args, fails=False):
    """What the command prints: its error message if it `fails`."""
    args, env = list(map(str, args)), settings.environ() | {"COLUMNS": "200"}
    if args[0] in _OWN_PROCESS:
        done = subprocess.run(
            [*ADPICK, *args], env=os.environ | env, capture_output=True, text=True, timeout=200
        )
        code = done.returncode
    else:
        done = CliRunner().invoke(main, args, env=env, catch_exceptions=False, prog_name="adpick")
        code = done.exit_code
    assert bool(code) == fails and "Traceback" not in done.stderr, done.stdout + done.stderr
    return done.stdout + done.stderr if fails else done.stdout


def adpick_json(settings, *args):
    return json.loads(adpick(settings, *args, "--json"))


class Command:
    """Runs `adpick` in this process."""

    def __call__(self, *arguments):
        return CliRunner().invoke(main, [*map(str, arguments)], catch_exceptions=False)

    def json(self, *arguments):
        result = self(*arguments, "--json")
        assert result.exit_code == 0, result.output
        return json.loads(result.stdout)

    def refusal(self, *arguments):
        result = self(*arguments)
        assert result.exit_code != 0 and not result.stdout
        return result.stderr
