"""How work on blocks is spread: over threads here, or over Ray Data in `distributed`."""

import os
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Protocol


class Spread(Protocol):
    """Like `map`: lazy and in order, but working a few items ahead."""

    def __call__[T, R](self, work: Callable[[T], R], items: Iterable[T]) -> Generator[R]: ...


def usable_cores() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


@dataclass(frozen=True)
class Threads:
    """Spreads work over threads of this process. Decoders and torch release the GIL."""

    count: int = field(default_factory=usable_cores)
    ahead: int = 0
    """Results to keep ready, beyond one for each thread."""

    def __call__[T, R](self, work: Callable[[T], R], items: Iterable[T]) -> Generator[R]:
        pool = ThreadPoolExecutor(self.count)
        pending: deque[Future[R]] = deque()
        try:
            for item in items:
                pending.append(pool.submit(work, item))
                if len(pending) > self.count + self.ahead:
                    yield pending.popleft().result()
            while pending:
                yield pending.popleft().result()
        finally:
            pool.shutdown(cancel_futures=True)
