"""Serves a campaign."""

import gc
import socket
from contextlib import suppress

import uvicorn

from dossel.errors import InputError
from dossel.progress import Progress
from dossel_crowd.campaign import TOKEN, Campaign
from dossel_crowd.settler import start_settler
from dossel_crowd.site.app import make_app


def listen(host: str, port: int) -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        return socket.create_server((host, port), family=family)
    except (OSError, OverflowError, TypeError) as error:
        raise InputError(
            f"Cannot listen on {host}, port {port} ({error}). Give another --host or --port."
        ) from None


def serve(campaign: Campaign, listener: socket.socket, progress: Progress) -> None:
    """Until Ctrl-C or SIGTERM."""
    # An access log would hold the volunteers' addresses.
    config = uvicorn.Config(
        make_app(campaign),
        access_log=False,
        log_level="warning",
        server_header=False,
        ws="none",
        timeout_keep_alive=75,
        timeout_graceful_shutdown=5,
    )
    host, port = listener.getsockname()[:2]
    site = f"http://{f'[{host}]' if ':' in host else host}:{port}/"
    progress.note(f"Experts: {site}expert/ with the token in {campaign.folder / TOKEN}")
    progress.note(f"Volunteers: {site}")
    gc.freeze()  # or each full collection would stall requests to walk the libraries' objects
    with start_settler(campaign), suppress(KeyboardInterrupt):
        uvicorn.Server(config).run([listener])
