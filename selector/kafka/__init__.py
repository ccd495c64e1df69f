"""Kafka as the server, the commands and the worker all use it."""
