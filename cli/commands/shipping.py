"""Commands that put a model to use."""

from pathlib import Path
from typing import Annotated

import typer

from cnntune.cli.options import AsJson

app = typer.Typer()

_PANEL = "Using a model"

Model = Annotated[Path, typer.Argument(exists=True, help="A search's best.keras, or the folder that holds it.")]


@app.command(rich_help_panel=_PANEL)
def predict(
    model: Model,
    files: Annotated[list[Path], typer.Argument(exists=True, help="Files, or folders of them.")],
    as_json: AsJson = False,
) -> None:
    """Label new files, prepared just as the training data was."""
    from cnntune.cli.predicting import predict_files

    predict_files(model, files, as_json=as_json)


@app.command(rich_help_panel=_PANEL)
def export(model: Model, folder: Annotated[Path, typer.Argument(help="A new folder.")]) -> None:
    """Write a model as a TensorFlow SavedModel, and check its outputs."""
    from cnntune.cli.predicting import export_saved_model

    export_saved_model(model, folder)
