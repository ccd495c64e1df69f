"""The worker: events in, statistics and verdicts out."""
