"""The page's routes. None of them writes anything or starts Spark."""

from collections.abc import Awaitable, Callable
from pathlib import Path

from airflow.api_fastapi.core_api.security import GetUserDep
from airflow.providers.common.compat.sdk import AirflowNotFoundException, redact
from fastapi import FastAPI, HTTPException, Request, Response
from fastapi.responses import HTMLResponse
from fastapi.staticfiles import StaticFiles
from pydantic import BaseModel

from airflow_provider_ariadne.core.errors import AriadneError, IndexNotFoundError, UnreadableFileError
from airflow_provider_ariadne.ui import views
from airflow_provider_ariadne.ui.access import authorized_hook, open_catalog, visible_connections

_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; base-uri 'none'; form-action 'self'; frame-ancestors 'self'",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}

app = FastAPI(openapi_url=None)
app.mount("/static", StaticFiles(directory=Path(__file__).parent / "static"))


class Key(BaseModel):
    column: str
    value: str


@app.get("/")
def page(user: GetUserDep, connection: str = "", index: str = "") -> HTMLResponse:
    if index:
        return HTMLResponse(views.index_page(connection, open_catalog(user, connection).get(index)))
    if connection:
        authorized_hook(user, connection)
    return HTMLResponse(views.render("overview", connections=[connection] if connection else visible_connections(user)))


@app.get("/parts/catalog")
def catalog(user: GetUserDep, connection: str) -> HTMLResponse:
    return HTMLResponse(views.catalog_table(connection, open_catalog(user, connection)))


@app.get("/parts/pending")
def pending(user: GetUserDep, connection: str, index: str, brief: bool = False) -> HTMLResponse:
    return HTMLResponse(views.pending(open_catalog(user, connection).get(index), brief))


# A POST, so that keys stay out of access logs and the browser's history.
@app.post("/parts/locate")
def locate(user: GetUserDep, connection: str, index: str, key: Key) -> HTMLResponse:
    try:
        return HTMLResponse(views.located(open_catalog(user, connection).get(index), key.column, key.value))
    except UnreadableFileError as error:
        if not error.files:
            raise
        causes = [(url, str(redact(cause))) for url, cause in sorted(error.files.items())]
        return HTMLResponse(views.render("unreadable", errors=causes, way_out=error.way_out), 422)


@app.exception_handler(AriadneError)
@app.exception_handler(AirflowNotFoundException)
@app.exception_handler(HTTPException)
def explain_failure(request: Request, error: Exception) -> HTMLResponse:
    if isinstance(error, HTTPException):
        status = error.status_code
        message = "Log in to Airflow to see this page." if status == 401 else error.detail
    else:
        status, message = 404 if isinstance(error, IndexNotFoundError) else 422, str(redact(str(error)))
    is_whole_page = request.url.path.endswith("/")
    return HTMLResponse(views.render("failure" if is_whole_page else "problem", message=message), status)


@app.middleware("http")
async def add_headers(request: Request, respond: Callable[[Request], Awaitable[Response]]) -> Response:
    response = await respond(request)
    response.headers.update(_HEADERS)
    return response
