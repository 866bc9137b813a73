"""What the volunteers' and the experts' routes share: pages, cookies and headers."""

import hashlib
from typing import Annotated, Any

from fastapi import Request, Response
from fastapi.responses import HTMLResponse
from jinja2 import Environment, PackageLoader, StrictUndefined
from pydantic import Field
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from dossel_crowd.campaign import Campaign

MAX_NUMBER = 2**31 - 1
Number = Annotated[int, Field(ge=0, le=MAX_NUMBER)]

_TEMPLATES = Environment(
    loader=PackageLoader("dossel_crowd.site"), autoescape=True, undefined=StrictUndefined
)
_POLICY = b"default-src 'self'; base-uri 'none'; frame-ancestors 'none'"
_HEADERS = [
    (b"content-security-policy", _POLICY),
    (b"x-content-type-options", b"nosniff"),
    (b"referrer-policy", b"no-referrer"),
]


def page(campaign: Campaign, template: str, status: int = 200, **values: Any) -> HTMLResponse:
    text = _TEMPLATES.get_template(template).render(settings=campaign.settings(), **values)
    return HTMLResponse(text, status)


def digest(secret: str) -> str:
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()


def set_cookie(request: Request, response: Response, name: str, value: str, days: int) -> None:
    secure = request.url.scheme == "https"
    response.set_cookie(name, value, days * 86_400, secure=secure, httponly=True, samesite="lax")


class SafeHeaders:
    """Pages may load nothing from elsewhere, and nothing is cached unless it says so."""

    def __init__(self, app: ASGIApp) -> None:
        self.app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = [*message["headers"], *_HEADERS]
                if all(name != b"cache-control" for name, _ in headers):
                    headers.append((b"cache-control", b"private, no-cache"))
                message["headers"] = headers
            await send(message)

        await self.app(scope, receive, with_headers)
