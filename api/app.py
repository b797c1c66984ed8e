"""The app factory."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from fastapi import FastAPI

from cnntune.api import problems
from cnntune.api.guard import Guard
from cnntune.api.reconciler import Reconciler
from cnntune.api.routes import dashboard, datasets, insights, models, operations, results, searches, trials
from cnntune.api.service import Service
from cnntune.runtime.settings import Settings


def create_app(settings: Settings, *, use_tokens: bool = True) -> FastAPI:
    """A private stack, which only ever listens on loopback, ignores the tokens of the home it shares."""
    service = Service(settings)
    service.database.require_current()

    @asynccontextmanager
    async def lifespan(_app: FastAPI) -> AsyncIterator[None]:
        reconciler = Reconciler(service)
        reconciler.start()
        yield
        reconciler.stop()
        service.importer.close()
        service.models.close()
        service.database.close()

    app = FastAPI(
        title="cnntune",
        summary="Finds the best convolutional network for a labelled data set.",
        version=operations.VERSION,
        lifespan=lifespan,
        redoc_url=None,
        responses=problems.DOCUMENTED,
    )
    app.state.service = service
    for resource in (datasets, searches, trials, results, models, insights, operations, dashboard):
        app.include_router(resource.router)
    problems.answer_errors(app)
    app.add_middleware(Guard, database=service.database, use_tokens=use_tokens)
    return app
