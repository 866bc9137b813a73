"""Progress on standard error: a bar on a terminal or in a notebook, plain lines in a log."""

import time
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import contextmanager
from datetime import timedelta

from rich import progress as bars
from rich.console import Console

_SECONDS_BETWEEN_LINES = 10


class Progress:
    def __init__(self, *, show: bool = True) -> None:
        self._console = Console(stderr=True, quiet=not show, markup=False, highlight=False)

    def note(self, message: str) -> None:
        self._console.print(message, soft_wrap=True)

    @contextmanager
    def stage(self, title: str, total: int) -> Iterator[Callable[[int], None]]:
        """Show one stage. Yields a function that takes how much of `total` is done."""
        live = self._console.is_terminal or self._console.is_jupyter
        bar = bars.Progress(
            bars.TextColumn("{task.description}", markup=False),
            bars.BarColumn(),
            bars.TaskProgressColumn(),
            bars.TimeRemainingColumn(),
            bars.TextColumn("left"),
            console=self._console,
            transient=True,
            disable=not live,
            refresh_per_second=2,
        )
        task = bar.add_task(title, total=total)
        started = last_line = time.monotonic()

        def reach(done: int) -> None:
            nonlocal last_line
            bar.update(task, completed=done)
            left = bar.tasks[0].time_remaining
            if not live and left and time.monotonic() - last_line > _SECONDS_BETWEEN_LINES:
                last_line = time.monotonic()
                self.note(f"{title}: {done / total:.0%}, {timedelta(seconds=left)} left")

        bar.start()
        try:
            yield reach
        finally:
            if live:  # a disabled bar would print an empty line
                bar.stop()
        self.note(f"{title}: done in {time.monotonic() - started:.1f} s")

    def track[T](self, title: str, items: Iterable[T], total: int) -> Generator[T]:
        with self.stage(title, total) as reach:
            for done, item in enumerate(items, start=1):
                yield item
                reach(done)
