"""The routes."""

import logging
import os
import time
from importlib.metadata import version
from typing import Any

from fastapi import FastAPI, HTTPException, Request, Response
from fastapi.responses import JSONResponse
from prometheus_client import CONTENT_TYPE_LATEST
from pydantic import TypeAdapter, ValidationError
from pydantic_core import from_json, to_json
from starlette.exceptions import HTTPException as AnyHTTPException
from starlette.requests import ClientDisconnect

from evenhand.errors import InputError
from evenhand.io.sources import File
from evenhand.traffic.http.guards import body_of, require_access
from evenhand.traffic.http.impression_log import Entry
from evenhand.traffic.http.messages import Answer, Feedback, Recommend, Rerank, documented
from evenhand.traffic.http.monitoring import Monitoring
from evenhand.traffic.http.service import Service
from evenhand.traffic.http.settings import VARIABLE, Settings
from evenhand.traffic.pacer import Listed

_RERANK, _RECOMMEND, _FEEDBACK = TypeAdapter(Rerank), TypeAdapter(Recommend), TypeAdapter(Feedback)
_ANONYMOUS = "\0"


def worker_app() -> FastAPI:
    """What each of Uvicorn's workers runs."""
    given = from_json(os.environ[VARIABLE])
    logging.getLogger("evenhand").setLevel(logging.ERROR)  # A note on each request would flood the log.
    logging.getLogger("evenhand.traffic").setLevel(logging.WARNING)
    return create_app(Settings(**given | {"items": given["items"] and File(**given["items"])}))


def create_app(settings: Settings) -> FastAPI:
    service = Service(settings)
    monitoring = Monitoring(service)
    timers = {route: monitoring.seconds.labels(route) for route in ("rerank", "recommend")}
    app = FastAPI(title="evenhand", version=version("evenhand"), lifespan=service.running, redoc_url=None)
    app.state.service = service

    async def read[Message](request: Request, adapter: TypeAdapter[Message]) -> Message:
        require_access(request, settings.token)
        try:
            return adapter.validate_json(await body_of(request))
        except ValidationError as error:
            first = error.errors(include_input=False)[0]
            raise HTTPException(
                422, f"{'.'.join(map(str, first['loc'][:3]))[:200] or 'body'}: {first['msg']}"
            ) from None

    def answer(route: str, started: float, user: Any, listed: Listed) -> Response:
        request_id, items = (
            os.urandom(12).hex(),
            [{"item": item, "score": score} for item, score in zip(*listed, strict=True)],
        )
        if service.log is not None:
            service.log.waiting.append(Entry(time.time(), request_id, user, listed.items))
        timers[route].observe(time.perf_counter() - started)
        return Response(to_json({"items": items}), headers={"X-Request-Id": request_id}, media_type="application/json")

    @app.post("/rerank", response_model=Answer, openapi_extra=documented(_RERANK))
    async def rerank(request: Request) -> Response:
        """Choose a list from your own candidates. It counts as shown at once."""
        started, given = time.perf_counter(), await read(request, _RERANK)
        candidates, user = given["candidates"], given.get("user")
        items, scores = [one["item"] for one in candidates], [one["score"] for one in candidates]
        listed = service.pacer.rerank(items, scores, given.get("k", 10), user=_ANONYMOUS if user is None else user)
        return answer("rerank", started, user, listed)

    @app.post("/recommend", response_model=Answer, openapi_extra=documented(_RECOMMEND))
    async def recommend(request: Request) -> Response:
        """Give the model's list for a user, known or not. It counts as shown at once."""
        started, given = time.perf_counter(), await read(request, _RECOMMEND)
        user, lists = given.get("user"), {"history": given.get("history") or (), "exclude": given.get("exclude") or ()}
        listed = service.pacer.recommend(_ANONYMOUS if user is None else user, given.get("k", 10), **lists)
        return answer("recommend", started, user, listed)

    @app.post("/feedback", status_code=204, openapi_extra=documented(_FEEDBACK))
    async def feedback(request: Request) -> None:
        """Say, once for each list, how much of it was seen and what was clicked."""
        given = await read(request, _FEEDBACK)
        items, clicked = given["items"], given.get("clicked", [])
        seen = service.pacer.feedback(items, seen=given.get("seen"), clicked=clicked)
        if service.log is not None:
            service.log.waiting.append(
                Entry(time.time(), given.get("request"), given.get("user"), items, seen, clicked)
            )

    @app.get("/shares")
    def shares(request: Request) -> Response:
        """Each group's share of the exposure, its bounds, its price and its status."""
        require_access(request, settings.token)
        groups = service.pacer.shares().to_dicts()
        return Response(to_json({"exposure": service.pacer.exposure, "groups": groups}), media_type="application/json")

    @app.get("/health")
    async def health() -> dict[str, Any]:
        """`ok`, or `degraded` with what is wrong. Both are a 200, since lists are still served."""
        return service.health()

    @app.get("/metrics", response_class=Response)
    def metrics(request: Request) -> Response:
        """For Prometheus."""
        require_access(request, settings.token)
        return Response(monitoring.page(), media_type=CONTENT_TYPE_LATEST)

    async def refuse(_: Request, error: Exception) -> Response:
        refusal = error if isinstance(error, AnyHTTPException) else HTTPException(422, str(error))
        monitoring.refused.labels(refusal.status_code).inc()
        return JSONResponse({"detail": refusal.detail}, refusal.status_code, refusal.headers)

    for kind in (AnyHTTPException, InputError, ClientDisconnect):
        app.add_exception_handler(kind, refuse)
    if settings.token is not None:  # So that the OpenAPI page can send it.
        app.openapi()["components"]["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
        app.openapi()["security"] = [{"token": []}]
    return app
