"""The volunteers' routes. A browser is known by a random cookie, and by nothing else."""

import secrets
import time
from dataclasses import dataclass
from functools import lru_cache
from threading import Lock

from fastapi import APIRouter, HTTPException, Request, Response
from pydantic import BaseModel, Field

from dossel_crowd.campaign import Campaign
from dossel_crowd.chips import count_states
from dossel_crowd.draws import CELLS
from dossel_crowd.review import examples
from dossel_crowd.schema import UNDECIDED
from dossel_crowd.sheets import Dealer, NotShownError, Sheet
from dossel_crowd.site.limits import RateLimit, address_of
from dossel_crowd.site.web import Number, digest, page, set_cookie

SHEETS_A_MINUTE = 60
# A hall of volunteers may share one address.
NEW_BROWSERS_A_MINUTE, SHEETS_A_MINUTE_OF_AN_ADDRESS = 300, 6000
_COOKIE_DAYS = 365


class Visit(BaseModel):
    """Empty. As JSON, it cannot be sent by another site's form, which would replace the cookie."""


class Answer(BaseModel):
    sheet: Number
    marked: list[Number] = Field(max_length=CELLS)


@dataclass(frozen=True)
class Reply:
    sheet: Sheet
    counted: bool
    decided: int
    chips: int


def volunteer_routes(campaign: Campaign) -> APIRouter:
    routes, dealer, cookie = APIRouter(), Dealer(campaign), f"dossel-voter-{campaign.id}"
    of_browser, newcomers = RateLimit(SHEETS_A_MINUTE), RateLimit(NEW_BROWSERS_A_MINUTE)
    of_address, counting = RateLimit(SHEETS_A_MINUTE_OF_AN_ADDRESS), Lock()

    @lru_cache(maxsize=1)
    def progress(_moment: float) -> tuple[int, int]:
        states = count_states(campaign)
        return states.total() - sum(states[state] for state in UNDECIDED), states.total()

    def reply(sheet: Sheet, counted: bool) -> Reply:
        # Counting takes milliseconds, so volunteers at work share one count a second.
        with counting:
            now = time.monotonic()
            return Reply(sheet, counted, *progress(now // 1 if sheet.question else now))

    def key_of(request: Request) -> str | None:
        if not (secret := request.cookies.get(cookie)):
            return None
        of_address.check(address_of(request), spend=False)
        of_browser.check(key := digest(secret))
        of_address.check(address_of(request))  # so one hasty browser cannot use up its hall's share
        return key

    @routes.get("/")
    def labelling_page() -> Response:
        return page(campaign, "volunteer.html", examples=examples(campaign))

    @routes.post("/api/sheet")
    def sheet(_: Visit, request: Request, response: Response) -> Reply:
        key = key_of(request)
        if not (found := key and dealer.current(key)):
            newcomers.check(address_of(request))
            secret = secrets.token_urlsafe(24)
            found = dealer.enrol(digest(secret))
            set_cookie(request, response, cookie, secret, _COOKIE_DAYS)
        return reply(found, counted=False)

    @routes.post("/api/answer")
    def answer(given: Answer, request: Request) -> Reply:
        if not (key := key_of(request)):
            raise HTTPException(403, "This site needs its cookie. Allow it, and reload the page.")
        try:
            counted, following = dealer.answer(key, given.sheet, given.marked)
        except NotShownError:
            raise HTTPException(
                403, "These squares were not shown to you. Reload the page."
            ) from None
        return reply(following, counted)

    return routes
