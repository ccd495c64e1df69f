"""Restoring Redis from Kafka, and submitting dead letters again."""
