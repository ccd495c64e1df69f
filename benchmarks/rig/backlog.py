"""A consumer's peak rate: how fast it works off a backlog once it is running."""

import signal

from benchmarks.rig.cores import cpu_s


def drain_rate(traffic, events, processes, await_done):
    """Events per CPU-second of all the processes. The first is held still while events pile up."""
    records, consumer = traffic.build(events), processes[0]
    consumer.signal(signal.SIGSTOP)
    traffic.publish(records)
    before = cpu_s(*processes)
    consumer.signal(signal.SIGCONT)
    await_done()
    return events / (cpu_s(*processes) - before)


def worker_rate(adpick, traffic, events):
    processes = [adpick.worker, adpick.redis]
    return drain_rate(traffic, events, processes, lambda: adpick.await_counted(traffic.sent))
