"""The `dossel` command. It imports the library only once the arguments are known to be good."""

import os
import signal
import sys
from collections.abc import Sequence
from typing import TextIO

from dossel.cli.arguments import make_parser
from dossel.errors import InputError, without_credentials


def main(arguments: Sequence[str] | None = None) -> int:
    try:
        options = make_parser().parse_args(arguments)
    finally:
        _say("", sys.stdout)  # flushes any help
    # A scheduler's stop, or a closed terminal, must tidy up just as Ctrl-C does.
    for stop in signal.SIGTERM, signal.SIGHUP:
        if signal.getsignal(stop) != signal.SIG_IGN:
            signal.signal(stop, signal.default_int_handler)
    try:
        _say(f"{options.command(options)}\n", sys.stdout)
    except InputError as error:
        _say(without_credentials(f"Error: {error}\n"), sys.stderr)
        return 2
    except KeyboardInterrupt:
        _say("Stopped. The same command carries on from what was finished.\n", sys.stderr)
        return 130
    return 0


def _say(text: str, stream: TextIO) -> None:
    """A reader that has had enough, such as `head`, is no fault."""
    try:
        print(text, end="", file=stream, flush=True)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())  # Python flushes again at exit
