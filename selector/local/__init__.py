"""Starts Kafka, Redis and adpick itself on this machine."""
