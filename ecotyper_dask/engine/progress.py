"""Progress with time remaining: one line that updates on a screen, or a few lines in a log."""

import logging
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta

log = logging.getLogger(__name__)


class _Printer(logging.Handler):
    def __init__(self) -> None:
        super().__init__()
        self.live = sys.stderr.isatty() or "ipykernel" in sys.modules
        self.started, self.last_progress, self.overwrite = time.monotonic(), 0.0, 0

    def emit(self, record: logging.LogRecord) -> None:
        now = time.monotonic() - self.started
        line = (
            f"[{_clock(now)}]"
            f" {'Warning: ' * (record.levelno >= logging.WARNING)}{record.getMessage()}"
        )
        passing = getattr(record, "passing", False)
        if passing and now - self.last_progress < (0.5 if self.live else 15):
            return
        self.last_progress = now
        width = len(line) if passing and self.live else 0
        if self.overwrite:
            line = "\r" + line.ljust(self.overwrite)
        self.overwrite = width
        print(line, end="" if self.overwrite else "\n", file=sys.stderr, flush=True)


@contextmanager
def reporting(quiet: bool) -> Iterator[None]:
    """Print the package's log while a command runs, unless the caller has set up logging."""
    logger = logging.getLogger("ecotyper_dask")
    if logger.handlers:
        yield
        return
    handler = logging.NullHandler() if quiet else _Printer()
    level, propagate = logger.level, logger.propagate
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    logger.propagate = False
    try:
        yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)
        logger.propagate = propagate


class _Keeper(logging.Handler):
    def __init__(self) -> None:
        super().__init__(logging.WARNING)
        self.thread, self.messages = threading.get_ident(), list[str]()

    def emit(self, record: logging.LogRecord) -> None:
        if record.thread == self.thread and record.getMessage() not in self.messages:
            self.messages.append(record.getMessage())


@contextmanager
def keeping_warnings() -> Iterator[list[str]]:
    """Yield a list that gains this thread's warnings, whether or not they are printed."""
    logger, keeper = logging.getLogger("ecotyper_dask"), _Keeper()
    logger.addHandler(keeper)
    try:
        yield keeper.messages
    finally:
        logger.removeHandler(keeper)


def _clock(seconds: float) -> str:
    return str(timedelta(seconds=round(seconds)))


class Progress:
    """Counts finished work. With no total, it reports the count alone."""

    def __init__(self, label: str, total: float | None) -> None:
        self.label, self.total, self.done = label, total, 0.0
        self.started = self.advanced = time.monotonic()

    def advance(self, amount: float) -> None:
        now = time.monotonic()
        if amount:
            self.done, self.advanced = self.done + amount, now
        if not self.total:
            status = f"{self.done:,.0f} rows"
        elif not self.done:
            status = "0%"
        else:
            whole = (self.advanced - self.started) * self.total / self.done
            left = max(self.started + whole - now, 0)
            status = f"{self.done / self.total:.0%}, about {_clock(left)} left"
        log.info("%s: %s", self.label, status, extra={"passing": True})
