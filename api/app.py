"""The app factory."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from fastapi import Depends, FastAPI
from fastapi.security import HTTPBearer

from cnntune.api import problems
from cnntune.api.guard import Guard
from cnntune.api.owner import Owner
from cnntune.api.reconciler import Reconciler
from cnntune.api.routes import dashboard, datasets, insights, models, operations, results, review, searches, trials
from cnntune.api.service import Service
from cnntune.runtime.home import home_token
from cnntune.runtime.settings import Settings

ROUTERS = [
    resource.router
    for resource in (datasets, searches, trials, results, models, review, insights, operations, dashboard)
]


def create_app(settings: Settings) -> FastAPI:
    """Makes the API and the dashboard. The home must have been prepared, and the database migrated."""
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
        # The guard checks tokens. This only gives /docs its button for entering one.
        dependencies=[Depends(HTTPBearer(auto_error=False))],
        responses=problems.DOCUMENTED,
    )
    app.state.service = service
    app.state.owner = Owner(settings.home, home_token(settings.home))
    for router in ROUTERS:
        app.include_router(router)
    problems.answer_errors(app)
    app.add_middleware(Guard, database=service.database, owner=app.state.owner)
    return app
