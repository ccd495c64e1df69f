"""`adpick export` at its worst: every impression of the log is open at once."""

import json
import os
import subprocess

from benchmarks.rig.cores import measured_core, unmeasured
from benchmarks.rig.figures import Figure, check
from benchmarks.rig.traffic import Traffic, many
from selector.local.adpick import ADPICK

_STEP = 100_000


def run(rig):
    experiments = many(1, 4)
    with rig.installation(experiments, place=unmeasured) as adpick, unmeasured(adpick.worker):
        traffic = Traffic(adpick.settings, experiments)
        for rows in rig.size((1_000_000, 10_000_000), (_STEP,)):
            while traffic.sent.impressions < rows:
                adpick.await_counted(traffic.send(_STEP))
            sent, usage = traffic.sent, _export(adpick.settings, rig.folder, traffic.sent)
            name, cpu_s = f"export, {sent.impressions:,} rows", usage.ru_utime + usage.ru_stime
            yield Figure(name, "rows/CPU-s", [sent.impressions / cpu_s])
            yield Figure(f"{name}, peak memory", "MB", [usage.ru_maxrss * 1024 / 1e6], at_most=1000)


def _export(settings, folder, sent):
    command = [*ADPICK, "export", "slot-0", f"--output={folder / 'log.parquet'}", "--json"]
    with (
        measured_core(),
        subprocess.Popen(command, stdout=subprocess.PIPE, env=os.environ | settings.environ()) as p,
    ):
        output, (_, status, usage) = p.stdout.read(), os.wait4(p.pid, 0)
    check(status == 0, "the export failed")
    found = json.loads(output)
    check((found["impressions"], found["clicks"]) == (sent.impressions, sent.clicks), str(found))
    return usage
