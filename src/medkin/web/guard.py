"""Who may ask, and what every answer forbids the browser to do."""

import hmac
import ipaddress
import re
import secrets
from collections.abc import Collection

from starlette.datastructures import MutableHeaders
from starlette.requests import Request
from starlette.responses import PlainTextResponse, RedirectResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from medkin.web.uploads import MOST_BYTES, TOO_LARGE

COOKIE = "medkin"
UPLOADS = "/api/upload/"
MOST_JSON_BYTES = 2**23
HOST = re.compile(r"(?:\[([0-9a-f:.]+)\]|([\w.-]+))(?::\d{1,5})?", re.ASCII)
HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' blob:; connect-src 'self'; "
        "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"
    ),
    "Cache-Control": "no-store",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
    "X-Frame-Options": "DENY",
}


class Guard:
    """Stands before every route.

    The printed link trades its token for a cookie, so the address bar never shows it. A browser sends a cookie to
    every port of a host, so this one is bound to a random path, which other local servers cannot know.

    Args:
        names: The host names that the server goes by, beside `localhost`.
        exposed: Whether it listens beyond the loopback.
    """

    def __init__(self, app: ASGIApp, names: Collection[str] = (), exposed: bool = False) -> None:
        self.app, self.exposed = app, exposed
        self.names = {"localhost", *(name.lower() for name in names)}
        self.token, self.prefix = secrets.token_urlsafe(24), f"/{secrets.token_hex(6)}"

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_guarded(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(HEADERS)
            await send(message)

        if answer := self.own_answer(Request(scope)):
            await answer(scope, receive, send_guarded)
        else:
            await self.app({**scope, "path": scope["path"].removeprefix(self.prefix)}, receive, send_guarded)

    def own_answer(self, request: Request) -> Response | None:
        """A refusal, or the way in. None lets the request through."""
        path, host = request.scope["path"], request.headers.get("host", "").lower()
        if not self.is_own(host):
            return PlainTextResponse("This server does not go by that name. Use the link that it printed.", 403)
        if is_foreign(request, host, may_link=path in ("/", f"{self.prefix}/")):
            return PlainTextResponse("Other sites may not use this server.", 403)
        if path == "/" and self.is_token(request.query_params.get("token")):
            welcome = RedirectResponse(f"{self.prefix}/", 303)
            welcome.set_cookie(COOKIE, self.token, path=f"{self.prefix}/", httponly=True, samesite="lax")
            return welcome
        if not (path.startswith(f"{self.prefix}/") and self.is_token(request.cookies.get(COOKIE))):
            return PlainTextResponse("Open the link that `medkin serve` printed. Each start prints a new one.", 403)
        if "transfer-encoding" in request.headers:
            return PlainTextResponse("A request must state its length.", 411)
        length = int(request.headers.get("content-length", 0))
        if path.startswith(self.prefix + UPLOADS):
            return PlainTextResponse(TOO_LARGE, 413) if length > MOST_BYTES else None
        return PlainTextResponse("The request is too long.", 413) if length > MOST_JSON_BYTES else None

    def is_token(self, given: str | None) -> bool:
        return hmac.compare_digest((given or "").encode(errors="replace"), self.token.encode())

    def is_own(self, host: str) -> bool:
        """A stranger can point a name at this machine, but not an address. The port is free, as a tunnel changes it."""
        if not (parts := HOST.fullmatch(host)):
            return False
        name = parts[1] or parts[2]
        try:
            return ipaddress.ip_address(name).is_loopback or self.exposed
        except ValueError:
            return name in self.names


def is_foreign(request: Request, host: str, may_link: bool) -> bool:
    """Whether another site's page made the request. A link to the page itself, as from a notebook, is no harm."""
    headers = request.headers
    if headers.get("origin", f"http://{host}").lower() not in (f"http://{host}", f"https://{host}"):
        return True
    is_link = may_link and request.method == "GET" and headers.get("sec-fetch-dest") == "document"
    return headers.get("sec-fetch-site", "none") not in ("none", "same-origin") and not is_link
