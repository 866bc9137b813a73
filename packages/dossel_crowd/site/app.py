"""The application: its routes, pictures, and what it says when a request fails."""

import logging
import re

from fastapi import FastAPI, HTTPException, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from fastapi.staticfiles import StaticFiles

from dossel_crowd.campaign import Campaign
from dossel_crowd.database import DatabaseError
from dossel_crowd.site.experts import expert_routes
from dossel_crowd.site.volunteers import volunteer_routes
from dossel_crowd.site.web import SafeHeaders, page

MAX_BODY_BYTES = 4096
_PICTURE = re.compile(r"[0-9a-f]{32}\.jpg")
_FOR_EVER = {"Cache-Control": "public, max-age=31536000, immutable"}


def make_app(campaign: Campaign) -> FastAPI:
    app = FastAPI(
        openapi_url=None,
        max_body_size=MAX_BODY_BYTES,
        telemetry={"tracing": False, "metrics": False, "logs": False},  # spans hold addresses
    )

    async def picture(request: Request) -> Response:
        """Most requests are these. A small file is read sooner than a thread could take it up."""
        name = request.path_params["name"]
        if not (_PICTURE.fullmatch(name) and (path := campaign.picture_path(name)).exists()):
            raise HTTPException(404, "There is no such picture.")
        return Response(path.read_bytes(), headers=_FOR_EVER, media_type="image/jpeg")

    @app.exception_handler(401)
    def ask_for_token(request: Request, error: HTTPException) -> Response:
        if "text/html" in request.headers.get("accept", ""):
            return page(campaign, "sign_in.html", 401)
        return JSONResponse({"detail": error.detail}, 401, {"WWW-Authenticate": "Bearer"})

    @app.exception_handler(RequestValidationError)
    async def name_fault(_: Request, error: RequestValidationError) -> Response:
        """FastAPI's own reply would repeat the input, which may be a token or not be JSON."""
        fault = error.errors()[0]
        return JSONResponse({"detail": f"{fault['loc'][-1]}: {fault['msg']}."}, 422)

    @app.exception_handler(DatabaseError)
    async def ask_to_retry(_: Request, error: DatabaseError) -> Response:
        logging.getLogger(__name__).error("%s", error)
        return JSONResponse({"detail": "The site cannot reach its votes. Try again shortly."}, 503)

    app.add_route("/pictures/{name}", picture)
    app.include_router(volunteer_routes(campaign))
    app.include_router(expert_routes(campaign))
    app.mount("/static", StaticFiles(packages=[("dossel_crowd.site", "static")]))
    app.add_middleware(SafeHeaders)
    return app
