"""Commands that work on a running installation, through Kafka and Redis."""
