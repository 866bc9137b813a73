"""A process beside the server that judges all votes anew as more come in.

In a thread of the server, it would hold up requests while it has the GIL.
"""

import logging
import subprocess
import sys
import time
from threading import Thread

import sqlalchemy as sa

from dossel.errors import InputError
from dossel_crowd import schema
from dossel_crowd.campaign import Campaign, open_campaign
from dossel_crowd.settling import settle

_LEAST_PAUSE_SECONDS = 2
_PAUSE_FOR_WORK = 20  # it shares the machine and the database with the volunteers


def start_settler(campaign: Campaign) -> subprocess.Popen[bytes]:
    """It ends when its standard input closes, so a killed server leaves none behind."""
    command = [sys.executable, "-P", "-m", __name__, str(campaign.folder)]
    return subprocess.Popen(command, stdin=subprocess.PIPE, start_new_session=True)


def _keep_settling(folder: str) -> None:
    while True:
        try:
            with open_campaign(folder) as campaign:
                _follow(campaign)
        except InputError as error:
            logging.getLogger(__name__).error("%s", error)
            time.sleep(_LEAST_PAUSE_SECONDS)


def _follow(campaign: Campaign) -> None:
    settled_at = None
    while True:
        started = time.monotonic()
        with campaign.database.reading() as connection:
            revision = connection.execute(sa.select(schema.campaign.c.revision)).scalar_one()
        if revision != settled_at:
            settled_at = revision + settle(campaign)
        time.sleep(max(_LEAST_PAUSE_SECONDS, _PAUSE_FOR_WORK * (time.monotonic() - started)))


if __name__ == "__main__":
    Thread(target=_keep_settling, args=(sys.argv[1],), daemon=True).start()
    sys.stdin.read()
