"""The `dossel` command. It imports the library only once the arguments are known to be good."""

import signal
import sys
from collections.abc import Sequence

from dossel.cli.arguments import make_parser
from dossel.errors import InputError, without_credentials


def main(arguments: Sequence[str] | None = None) -> int:
    options = make_parser().parse_args(arguments)
    # A scheduler's stop, or a closed terminal, must tidy up just as Ctrl-C does.
    for stop in signal.SIGTERM, signal.SIGHUP:
        if signal.getsignal(stop) != signal.SIG_IGN:
            signal.signal(stop, signal.default_int_handler)
    try:
        print(options.command(options))
    except InputError as error:
        print(without_credentials(f"Error: {error}"), file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        print("Stopped. The same command carries on from what was finished.", file=sys.stderr)
        return 130
    return 0
