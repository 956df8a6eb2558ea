"""Waiting between the attempts of an HTTP request, in a way that the host can cancel."""

import math
import time
from contextlib import suppress

import requests
from urllib3.exceptions import InvalidHeader
from urllib3.util import Retry

from ..runtime.errors import DamvsrError
from ..runtime.host import Host

TRANSIENT_STATUSES = (408, 429, *range(500, 600))
DELAY_SECONDS = (1, 2, 4, 8, 15, 30, 60, 60, 120)
MAX_RETRY_AFTER_SECONDS = 300
POLLS_PER_SECOND = 10


class TransientError(DamvsrError):
    """A failed request that may succeed later. `response` is None if the connection failed."""

    def __init__(self, message: str, response: requests.Response | None) -> None:
        super().__init__(message)
        self.status, self.retry_after_seconds = None, 0
        if response is not None:
            self.status = response.status_code
            with suppress(InvalidHeader):
                header = response.headers.get("Retry-After", "0")
                self.retry_after_seconds = math.ceil(Retry().parse_retry_after(header))


class Backoff:
    """The delays of one series of consecutive failures."""

    def __init__(self, host: Host) -> None:
        self.host, self.delays = host, iter(DELAY_SECONDS)

    def wait_or_raise(self, error: TransientError) -> None:
        """Raises `error` once no delay is left, or if its Retry-After exceeds the limit."""
        delay = next(self.delays, None)
        if delay is None or error.retry_after_seconds > MAX_RETRY_AFTER_SECONDS:
            raise error
        delay = max(delay, error.retry_after_seconds)
        cause = f"The server answered {error.status}" if error.status else "The connection failed"
        self.host.notify(f"{cause}: retrying in {delay} s.")
        for _ in range(delay * POLLS_PER_SECOND):
            self.host.pulse()
            time.sleep(1 / POLLS_PER_SECOND)
