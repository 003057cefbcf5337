"""Configures logging to standard error, as text or as JSON Lines."""

import json
import logging
from datetime import UTC, datetime
from typing import Literal

_BUILTIN_RECORD_ATTRIBUTES = {*vars(logging.makeLogRecord({})), "message", "asctime", "color_message"}
"""The attributes that `logging` and uvicorn set on a record. Any other comes from a call's `extra`."""
_FAUST_LOGGER_NAMES = ("mode", "marketrank.streams.kafka.faust_app")


def configure_logging(log_format: Literal["text", "json"]) -> None:
    """Install the root handler, and log marketrank at level INFO and its libraries at WARNING or above."""
    logging.basicConfig(level=logging.WARNING, format="%(asctime)s %(levelname)s %(message)s")
    if log_format == "json":
        logging.root.handlers[0].setFormatter(_JsonLinesFormatter())
    logging.getLogger("marketrank").setLevel(logging.INFO)
    # aiokafka logs every retry. FailureTracker logs only the start and the end of an outage.
    logging.getLogger("aiokafka").setLevel(logging.CRITICAL)
    # Faust logs its startup and every timer that fires late.
    for logger_name in _FAUST_LOGGER_NAMES:
        logging.getLogger(logger_name).setLevel(logging.ERROR)


class _JsonLinesFormatter(logging.Formatter):
    """Formats a record as one JSON object, in which each entry of the logging call's `extra` is a field."""

    def format(self, record: logging.LogRecord) -> str:
        fields = {
            "ts": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": record.getMessage(),
            **{name: value for name, value in vars(record).items() if name not in _BUILTIN_RECORD_ATTRIBUTES},
        }
        if record.exc_info:
            fields["traceback"] = self.formatException(record.exc_info)
        return json.dumps(fields, default=str)
