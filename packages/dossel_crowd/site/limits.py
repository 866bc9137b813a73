"""Limits on how often a browser or an address may ask. They are kept in memory alone."""

import math
import time
from collections import Counter
from collections.abc import Callable
from threading import Lock

from fastapi import HTTPException, Request

_WINDOW_SECONDS = 60


class RateLimit:
    """Allows each key so many requests in a minute, and forgets all keys after it."""

    def __init__(self, most: int, clock: Callable[[], float] = time.monotonic) -> None:
        self._most, self._clock, self._lock = most, clock, Lock()
        self._counts, self._ends = Counter[str](), -math.inf

    def check(self, key: str, *, spend: bool = True) -> None:
        with self._lock:
            if (now := self._clock()) >= self._ends:
                self._counts, self._ends = Counter(), now + _WINDOW_SECONDS
            if self._counts[key] >= self._most:
                wait = math.ceil(self._ends - now)
                message = f"That was too quick. Try again in {wait} seconds."
                raise HTTPException(429, message, {"Retry-After": str(wait)})
            self._counts[key] += spend


def address_of(request: Request) -> str:
    return request.client.host if request.client else ""
