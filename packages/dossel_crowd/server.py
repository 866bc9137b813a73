"""Serves a campaign, and weighs its voters anew as votes come in."""

import gc
import logging
import socket
import sys
import time
from contextlib import suppress
from threading import Event, Thread

import sqlalchemy as sa
import uvicorn

from dossel.errors import InputError
from dossel.progress import Progress
from dossel_crowd import schema
from dossel_crowd.campaign import TOKEN, Campaign
from dossel_crowd.database import DatabaseError
from dossel_crowd.settling import settle
from dossel_crowd.site.app import make_app

_SWITCH_SECONDS = 0.0002
_LEAST_PAUSE_SECONDS = 2
_PAUSE_FOR_WORK = 30  # settling slows requests, so it gets a thirtieth of the time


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
    stopped = Event()
    settler = Thread(target=_keep_settling, args=(campaign, stopped), daemon=True)
    gc.freeze()  # or each full collection would stall requests to walk the libraries' objects
    # A request gives up the GIL at each query, and would wait 5 ms to get it back from the settler.
    sys.setswitchinterval(_SWITCH_SECONDS)
    settler.start()
    with suppress(KeyboardInterrupt):
        uvicorn.Server(config).run([listener])
    stopped.set()
    settler.join()


def _keep_settling(campaign: Campaign, stopped: Event) -> None:
    pause, settled_at = 0.0, None
    while not stopped.wait(pause):
        started = time.monotonic()
        try:
            if (revision := _revision(campaign)) != settled_at:
                settled_at = revision + settle(campaign)
            pause = max(_LEAST_PAUSE_SECONDS, _PAUSE_FOR_WORK * (time.monotonic() - started))
        except DatabaseError as error:
            logging.getLogger(__name__).error("%s", error)
            pause = _LEAST_PAUSE_SECONDS


def _revision(campaign: Campaign) -> int:
    with campaign.database.reading() as connection:
        return int(connection.execute(sa.select(schema.campaign.c.revision)).scalar_one())
