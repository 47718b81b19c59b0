"""Rate-limited, non-blocking logging to a terminal or journald."""

import contextlib
import logging
import logging.handlers
import os
import queue
import time
from typing import TextIO

_MAX_MESSAGES_PER_WINDOW = 30
_WINDOW_S = 10.0
_SYSLOG_PRIORITIES = {logging.DEBUG: 7, logging.INFO: 6, logging.WARNING: 4, logging.ERROR: 3, logging.CRITICAL: 2}
_listeners: list[logging.handlers.QueueListener] = []


class RateLimitFilter(logging.Filter):
    """Limits each call site separately, so that a frequent message cannot suppress a rare one."""

    def __init__(self) -> None:
        super().__init__()
        self._windows: dict[object, tuple[float, int]] = {}

    def filter(self, record: logging.LogRecord) -> bool:
        call_site = (record.pathname, record.lineno)
        now_s = time.monotonic()
        window_start_s, message_count = self._windows.get(call_site, (now_s, 0))
        if now_s - window_start_s > _WINDOW_S:
            if message_count > _MAX_MESSAGES_PER_WINDOW:
                record.msg = f"{record.msg} ({message_count - _MAX_MESSAGES_PER_WINDOW} more like this were suppressed)"
            window_start_s = now_s
            message_count = 0
        self._windows[call_site] = window_start_s, message_count + 1
        return message_count < _MAX_MESSAGES_PER_WINDOW


class _JournaldFormatter(logging.Formatter):
    """journald adds the time, and reads each line's level from its prefix."""

    def format(self, record: logging.LogRecord) -> str:
        return "\n".join(
            f"<{_SYSLOG_PRIORITIES.get(record.levelno, 6)}>{line}" for line in super().format(record).splitlines()
        )


def _is_journald_stream(stream: TextIO) -> bool:
    """`JOURNAL_STREAM` is inherited by processes whose output is redirected, so its device and inode must match."""
    with contextlib.suppress(OSError):  # an in-memory stream has no file descriptor
        status = os.fstat(stream.fileno())
        return os.environ.get("JOURNAL_STREAM") == f"{status.st_dev}:{status.st_ino}"
    return False


def start_logging(level: int = logging.INFO) -> None:
    stream_handler = logging.StreamHandler()
    terminal_formatter = logging.Formatter("%(asctime)s %(message)s", "%H:%M:%S")
    stream_handler.setFormatter(
        _JournaldFormatter() if _is_journald_stream(stream_handler.stream) else terminal_formatter
    )
    record_queue: queue.SimpleQueue[logging.LogRecord] = queue.SimpleQueue()
    queue_handler = logging.handlers.QueueHandler(record_queue)
    queue_handler.addFilter(RateLimitFilter())
    logger = logging.getLogger("steadyhand")
    logger.handlers = [queue_handler]
    logger.propagate = False
    logger.setLevel(level)
    _listeners.append(logging.handlers.QueueListener(record_queue, stream_handler))
    _listeners[-1].start()


def stop_logging() -> None:
    """Flush the queued records and stop the listener threads."""
    while _listeners:
        _listeners.pop().stop()
