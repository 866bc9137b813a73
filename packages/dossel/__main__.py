"""The `dossel` program, as a process of its own."""

import atexit
import gc
import os
import sys

_OBJECTS_BETWEEN_COLLECTIONS = 100_000


def program() -> None:
    """Torch and MLflow make a million objects. Searching and freeing those takes seconds."""
    status: list[int] = []
    atexit.register(_leave, status)  # first, so that it runs after all other tidying
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    from dossel.cli import main

    status.append(main())
    sys.exit(status[0])


def _leave(status: list[int]) -> None:
    if status:
        sys.stdout.flush()
        sys.stderr.flush()
        os._exit(status[0])


if __name__ == "__main__":
    program()
