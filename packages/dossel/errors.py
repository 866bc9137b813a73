"""Errors whose message is written for the user."""

import difflib
import re
from collections.abc import Iterable, Sequence
from importlib.util import find_spec


class InputError(ValueError):
    """A fault in the user's files or settings.

    The message names the file or key, the value and the way out. The command prints it without
    a traceback and exits with status 2.
    """


class BusyError(InputError):
    """Another command is at work in the same place."""


def suggest(wrong: str, choices: Iterable[str]) -> str:
    """Name the nearest valid choice, or all of them where none is near."""
    known = {choice.lower(): choice for choice in sorted(choices)}
    for nearest in difflib.get_close_matches(wrong.lower(), known, n=1):
        return f"Did you mean '{known[nearest]}'?"
    return f"Choose from: {', '.join(known.values())}."


def listing(values: Sequence[object], most: int = 12) -> str:
    more = f" and {len(values) - most} more" if len(values) > most else ""
    return (", ".join(map(str, values[:most])) or "nothing") + more


def without_credentials(text: str) -> str:
    """Drop the user, password and query from each URL in a message, and from bare file names."""
    text = re.sub(r"(\w://)(?:[^/\s]*@)?([^?\s]*)(?:\?[^\s'\"]*)?", r"\1\2", text)
    return re.sub(r"\?[\w-]+=[^\s'\"]*", "", text)


def require_extra(extra: str, module: str, user: str) -> None:
    if not find_spec(module):
        raise InputError(f"{user} needs {module}. Install it with `pip install 'dossel[{extra}]'`.")
