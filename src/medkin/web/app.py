"""The routes. Items are addressed by id, and no route takes a path."""

import json
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Annotated, Any

from anyio import CapacityLimiter, to_thread
from fastapi import FastAPI, Query, Request
from fastapi.exceptions import RequestValidationError
from pydantic import BaseModel, Field
from python_multipart.exceptions import FormParserError
from starlette.datastructures import UploadFile
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.responses import PlainTextResponse, Response, StreamingResponse

from medkin.data.cache.scales import own_scale
from medkin.devices import usable_threads
from medkin.errors import UserError
from medkin.io.windows import WINDOWS
from medkin.spreadsheet import csv_lines
from medkin.web.archive import Archive, Gone, LiveArchive
from medkin.web.planes import all_packets, packet
from medkin.web.regions import Shares, checked
from medkin.web.searching import Search, Where, answer, find_hits, region_query, upload_queries
from medkin.web.study import Study
from medkin.web.uploads import MOST_FILES, Files, received

STATIC = Path(__file__).with_name("static")
TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}
BYTES = "application/octet-stream"
STATUS = {UserError: 400, FormParserError: 400, ClientDisconnect: 400, Gone: 404}


class Browse(BaseModel):
    where: Where = []
    page: int = Field(1, ge=1)


class Colours(BaseModel):
    where: Where = []
    colour: str | None = None


class Region(BaseModel):
    id: str
    box: Shares


def as_json(values: object) -> Response:
    return Response(json.dumps(values, separators=(",", ":"), default=str), media_type="application/json")


def refuse(_: Request, error: Exception) -> Response:
    """Every refusal is one line of plain text."""
    if isinstance(error, RequestValidationError):
        first = error.errors()[0]
        return PlainTextResponse(f"{first['loc'][-1]}: {first['msg']}.".encode(errors="replace"), 400)
    if isinstance(error, HTTPException):
        return PlainTextResponse(error.detail, error.status_code)
    status = next(status for kind, status in STATUS.items() if isinstance(error, kind))
    return PlainTextResponse(str(error).encode(errors="replace"), status)


def make_app(live: LiveArchive) -> FastAPI:
    refusals = dict.fromkeys([*STATUS, RequestValidationError, HTTPException], refuse)
    app = FastAPI(openapi_url=None, redirect_slashes=False, exception_handlers=refusals)  # type: ignore[arg-type]
    add_searching(app, live)
    add_pictures(app, live)
    add_uploads(app, live)
    files = {path.name: (path.read_bytes(), TYPES[path.suffix]) for path in STATIC.iterdir() if path.suffix in TYPES}

    @app.get("/")
    async def page() -> Response:
        return await static("index.html")

    @app.get("/{name}")
    async def static(name: str) -> Response:
        if name not in files:
            raise HTTPException(404)
        return Response(files[name][0], media_type=files[name][1])

    return app


def add_searching(app: FastAPI, live: LiveArchive) -> None:
    searching = CapacityLimiter(2)  # One search already uses every core, and more at once would starve the model.

    @app.get("/api/about")
    def about() -> Response:
        return as_json(live.now().about())

    @app.get("/api/suggestions")
    def suggestions(column: str) -> Response:
        return as_json(live.now().suggestions(column))

    @app.get("/api/item")
    def item(id: str) -> Response:
        return as_json(live.now().stack(id))

    @app.post("/api/browse")
    def browse(asked: Browse) -> Response:
        return as_json(live.now().browse(asked.where, asked.page))

    @app.post("/api/map")
    def map(asked: Colours) -> Response:
        return as_json(live.now().map(asked.colour, asked.where))

    @app.post("/api/search")
    async def search(asked: Search) -> Response:
        return as_json(await to_thread.run_sync(lambda: answer(live.now(), asked), limiter=searching))

    @app.post("/api/hits.csv")
    def download(asked: Search) -> Response:
        text = "".join(csv_lines(find_hits(live.now(), asked)))
        return Response(text, media_type="text/csv", headers={"Content-Disposition": "attachment; filename=hits.csv"})


def add_pictures(app: FastAPI, live: LiveArchive) -> None:
    """A file that has moved or changed gets an empty answer. Decoding has few threads, and holds up no search."""
    small, large = CapacityLimiter(max(2, usable_threads())), CapacityLimiter(max(2, usable_threads()))

    @app.get("/api/thumbnail")
    async def thumbnail(
        id: str, channel: Annotated[int, Query(ge=0, lt=64)] = 0, window: str | None = None
    ) -> Response:
        if window not in (None, *WINDOWS):
            raise UserError(f"There is no window {window}.")
        jpeg = await to_thread.run_sync(live.thumbnail, id, channel, window, limiter=small)
        return Response(jpeg, media_type="image/jpeg") if jpeg else Response(status_code=204)

    @app.get("/api/plane")
    async def plane(id: str, member: Annotated[int | None, Query(ge=0)] = None) -> Response:
        def read() -> Response:
            archive = live.now()
            found = archive.shelf.find(archive.picture(id, member))
            return Response(packet(*found), media_type=BYTES) if found else Response(status_code=204)

        return await to_thread.run_sync(read, limiter=large)


def add_uploads(app: FastAPI, live: LiveArchive) -> None:
    """An upload's hits and its pixels are two requests, so that neither waits for the other."""
    embedding, decoding = CapacityLimiter(2), CapacityLimiter(2)

    async def with_files[T](request: Request, job: Callable[[Archive, Files], T], limiter: CapacityLimiter) -> T:
        async with request.form(max_files=MOST_FILES, max_fields=0) as form:
            files = [(part.filename or "", part.file) for part in form.getlist("file") if isinstance(part, UploadFile)]
            return await to_thread.run_sync(lambda: job(live.now(), files), limiter=limiter)

    def read_study(archive: Archive, files: Files) -> Study:
        with received(files, archive.options) as (_, source):
            study = Study(source, own_scale(archive.options))
            study.values()
            return study

    @app.post("/api/upload/queries")
    async def queries(request: Request, box: Annotated[list[float] | None, Query()] = None) -> Response:
        job: Any = partial(upload_queries, shares=checked(box) if box else None)
        return as_json(await with_files(request, job, embedding))

    @app.post("/api/upload/planes")
    async def planes(request: Request) -> Response:
        return StreamingResponse(all_packets(await with_files(request, read_study, decoding)), media_type=BYTES)

    @app.post("/api/region")
    async def region(asked: Region) -> Response:
        shares = checked(asked.box)
        return as_json(await to_thread.run_sync(lambda: region_query(live.now(), asked.id, shares), limiter=embedding))
