"""Times the labelling site under simulated volunteers, on loopback."""

import argparse
import asyncio
import random
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from subprocess import DEVNULL, PIPE

import aiohttp
import numpy as np
import psutil
import sqlalchemy as sa
import uvloop
from PIL import Image
from scipy import ndimage

from dossel.workflows.crowd.pictures import as_jpeg
from dossel_crowd import schema
from dossel_crowd.campaign import start_campaign
from dossel_crowd.chips import Chip, insert_chips, update_chips
from dossel_crowd.settling import settle

CHIPS, ABREAST, PICTURES = 43_000, 215, 500
EARLIER_VOTERS, VOTED_ON, VOTES_EACH = 1000, 21_500, 5
RIGHT = 0.85


def is_cleared(number):
    return number % 5 == 0


def prepare(folder, database):
    """A campaign that is half done, so that the server has many votes to weigh."""
    rng = np.random.default_rng(0)
    with start_campaign(folder, database=database) as campaign:
        textures = (
            ndimage.gaussian_filter(rng.normal(110, 110, (300, 300)), 1) for _ in range(PICTURES)
        )
        images = (Image.fromarray(texture.clip(0, 255).astype("u1")) for texture in textures)
        names = [campaign.keep_picture(as_jpeg(image.convert("RGB"))) for image in images]
        chips = [
            Chip(
                str(n),
                "Cleared?",
                random.sample(names, 2),
                ["2023-07-20", "2024-07-22"],
                scene="a",
                row=n // ABREAST,
                column=n % ABREAST,
            )
            for n in range(CHIPS)
        ]
        insert_chips(campaign, chips)
        votes, totals = [], {}
        for chip in range(1, VOTED_ON + 1):
            said = ((rng.random(VOTES_EACH) < RIGHT) == is_cleared(chip)).astype(int).tolist()
            voters = random.sample(range(1, EARLIER_VOTERS + 1), VOTES_EACH)
            votes += [
                {"chip": chip, "voter": v, "yes": y} for v, y in zip(voters, said, strict=True)
            ]
            totals[str(chip - 1)] = {"votes": VOTES_EACH, "yes": sum(said), "share": 0.5}
        blank = dict.fromkeys(["sheet", "votes", "yes", "no_weight", "yes_weight"], 0)
        people = [blank | {"key": str(n), "shown": [], "asked": []} for n in range(EARLIER_VOTERS)]
        with campaign.database.writing() as connection:
            connection.execute(sa.insert(schema.voters), people)
            connection.execute(sa.insert(schema.votes), votes)
        update_chips(campaign, totals)
        settle(campaign)
        return campaign.picture_path(names[0]).stat().st_size


async def volunteer(site, options, ends, seconds):
    """Like a browser: six connections, and every picture of each sheet."""
    jar, connector = aiohttp.CookieJar(unsafe=True), aiohttp.TCPConnector(limit=6)
    async with aiohttp.ClientSession(site, cookie_jar=jar, connector=connector) as session:

        async def timed(kind, request):
            started = time.perf_counter()
            async with request as response:
                await response.read()
                seconds[kind if response.ok else "failed"].append(time.perf_counter() - started)
                return response

        await asyncio.sleep(random.uniform(0, options.pause))
        path, body = "/api/sheet", {}
        while time.monotonic() < ends:
            started = time.perf_counter()
            sheet = (await (await timed("sheets", session.post(path, json=body))).json())["sheet"]
            cells = [cell for cell in sheet["cells"] if cell]
            names = [name for cell in cells for name in cell["pictures"]]
            await asyncio.gather(*(timed("pictures", session.get(f"/pictures/{n}")) for n in names))
            seconds["a sheet with its pictures"].append(time.perf_counter() - started)
            asked = [cell["chip"] for cell in cells if cell["asked"]]
            marked = [chip for chip in asked if (random.random() < RIGHT) == is_cleared(chip)]
            path, body = "/api/answer", {"sheet": sheet["number"], "marked": marked}
            await asyncio.sleep(options.pause * random.uniform(0.5, 1.5))


async def crowd(site, options):
    seconds, ends = defaultdict(list), time.monotonic() + options.seconds
    await asyncio.gather(
        *(volunteer(site, options, ends, seconds) for _ in range(options.volunteers))
    )
    return seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--database", help="the URL of an empty PostgreSQL database")
    parser.add_argument("--volunteers", type=int, default=200)
    parser.add_argument("--pause", type=float, default=4, help="mean seconds spent on a sheet")
    parser.add_argument("--seconds", type=float, default=60)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        print(f"{CHIPS:,} chips, with pictures of {prepare(folder, options.database):,} bytes")
        command = [sys.executable, "-m", "dossel", "crowd", "serve", folder, "--port", "0"]
        with subprocess.Popen(command, stdout=DEVNULL, stderr=PIPE, text=True) as server:
            try:
                site = next(line for line in server.stderr if "Volunteers" in line).split()[1]
                process = psutil.Process(server.pid)
                process.cpu_percent()
                psutil.cpu_percent()
                seconds = uvloop.run(crowd(site, options))
                own, whole = process.cpu_percent(), psutil.cpu_percent()
                print(f"Requests took {own:.0f}% of a core; the machine was {whole:.0f}% busy")
            finally:
                server.terminate()
    for kind, times in seconds.items():
        median, high, top = 1000 * np.percentile(times, [50, 95, 99])
        print(
            f"{kind}: {len(times) / options.seconds:.0f} a second; median {median:.0f} ms, "
            f"95th percentile {high:.0f} ms, 99th {top:.0f} ms"
        )


if __name__ == "__main__":
    main()
