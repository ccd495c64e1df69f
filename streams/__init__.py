"""The Kafka side of adpick: events in, statistics and verdicts out."""
