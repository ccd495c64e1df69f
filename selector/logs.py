"""Structured logs on stderr: JSON lines, or plain lines on a terminal."""

import logging
import sys

import structlog


def configure_logs(quiet: bool = False) -> None:
    """`quiet` is for commands, whose one error message says what went wrong."""
    shared: list[structlog.typing.Processor] = [
        structlog.stdlib.add_log_level,
        structlog.stdlib.add_logger_name,
        structlog.processors.TimeStamper(fmt="iso"),
        structlog.processors.format_exc_info,
    ]
    structlog.configure(
        processors=[*shared, structlog.stdlib.ProcessorFormatter.wrap_for_formatter],
        logger_factory=structlog.stdlib.LoggerFactory(),
    )
    terminal = sys.stderr.isatty()
    renderer = structlog.dev.ConsoleRenderer() if terminal else structlog.processors.JSONRenderer()
    handler = logging.StreamHandler()
    handler.setFormatter(structlog.stdlib.ProcessorFormatter(renderer, foreign_pre_chain=shared))
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    for package in ("selector", "streams"):
        logging.getLogger(package).setLevel(logging.ERROR if quiet else logging.INFO)
    # aiokafka logs every failed attempt to reconnect; we log each outage once.
    logging.getLogger("aiokafka").setLevel(logging.CRITICAL)
