"""The experts' routes. All but signing in need the campaign's token."""

import secrets
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Depends, HTTPException, Request, Response
from pydantic import BaseModel, Field

from dossel.tables import as_csv
from dossel_crowd import review
from dossel_crowd.campaign import Campaign
from dossel_crowd.campaign_map import Layer, map_layers
from dossel_crowd.chips import chip_table, count_states
from dossel_crowd.site.limits import RateLimit, address_of
from dossel_crowd.site.web import Number, digest, page, set_cookie

WRONG_TOKENS_A_MINUTE = 10
_COOKIE_DAYS = 7
_DOWNLOADED = ["id", "state", "label", "confidence", "votes", "yes", "latitude", "longitude"]


class SignIn(BaseModel):
    token: str


class Decision(BaseModel):
    label: Literal[0, 1] | None
    caption: Annotated[str, Field(max_length=review.MAX_CAPTION, pattern=r"^[^\x00]*$")] = ""


def expert_routes(campaign: Campaign) -> APIRouter:
    cookie, expected = f"dossel-expert-{campaign.id}", digest(campaign.expert_token())
    wrong_tokens = RateLimit(WRONG_TOKENS_A_MINUTE)

    def check(request: Request, offered: str) -> None:
        wrong_tokens.check(address_of(request), spend=False)
        if not secrets.compare_digest(digest(offered), expected):
            wrong_tokens.check(address_of(request))
            raise HTTPException(401, "That is not this campaign's token.")

    def signed_in(request: Request) -> None:
        bearer = request.headers.get("authorization", "").removeprefix("Bearer ")
        if not (offered := bearer or request.cookies.get(cookie)):
            raise HTTPException(401, "These pages need the campaign's token.")
        check(request, offered)

    routes, guarded = APIRouter(prefix="/expert"), APIRouter(dependencies=[Depends(signed_in)])

    @routes.post("/sign-in", status_code=204)
    def sign_in(given: SignIn, request: Request, response: Response) -> None:
        check(request, given.token.strip())
        set_cookie(request, response, cookie, given.token.strip(), _COOKIE_DAYS)

    @guarded.post("/sign-out", status_code=204)
    def sign_out(response: Response) -> None:
        response.delete_cookie(cookie)

    @guarded.get("/")
    def overview() -> Response:
        queues = {queue: review.waiting(campaign, queue)[0] for queue in review.QUEUES}
        facts = {"states": count_states(campaign), "audit": review.audit_agreement(campaign)}
        return page(campaign, "overview.html", 200, queues=queues, **facts)

    @guarded.get("/queues/{queue}")
    def next_in_queue(queue: review.Queue, skipped: Number = 0) -> Response:
        count, number = review.waiting(campaign, queue, skipped)
        return chip_page(number, queue=queue, count=count, skipped=skipped)

    @guarded.get("/chips/{number}")
    def one_chip(number: Number) -> Response:
        return chip_page(number, queue=None)

    def chip_page(number: int | None, **place: Any) -> Response:
        found = [] if number is None else review.find_chips(campaign, [number])
        if number is not None and not found:
            raise HTTPException(404, "There is no such chip.")
        chip = next(iter(found), None)
        similar = review.find_chips(campaign, (chip and chip.similar) or [])
        return page(campaign, "review.html", chip=chip, similar=similar, **place)

    @guarded.post("/chips/{number}", status_code=204)
    def decide(number: Number, decision: Decision) -> None:
        if not review.decide(campaign, number, decision.label, decision.caption):
            raise HTTPException(404, "There is no such chip.")

    @guarded.get("/map.json")
    def layers() -> list[Layer]:
        return map_layers(campaign)

    @guarded.get("/chips.csv")
    def download() -> Response:
        table = chip_table(campaign)[_DOWNLOADED].assign(campaign=campaign.settings().name)
        attached = {"Content-Disposition": 'attachment; filename="chips.csv"'}
        return Response(as_csv(table), headers=attached, media_type="text/csv")

    routes.include_router(guarded)
    return routes
