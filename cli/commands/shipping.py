"""Commands that put a model to use."""

from pathlib import Path
from typing import Annotated

import typer

from cnntune.cli.options import AsJson, DatasetOptions, Url

app = typer.Typer()

_PANEL = "Using a model"

Model = Annotated[Path, typer.Argument(exists=True, help="A search's best.keras, or the folder that holds it.")]
AnyModel = Annotated[
    Path, typer.Argument(exists=True, help="A Keras, ONNX or LiteRT model from cnntune, or a folder of results.")
]
OwnCode = Annotated[
    list[Path] | None,
    typer.Option(exists=True, metavar="FILE", help="The hypermodel's file, if the model has layers of your own."),
]
FirstModel = Annotated[
    Path | None,
    typer.Option(exists=True, metavar="MODEL", help="For a model that Keras saved again: the best.keras it came from."),
]


@app.command(rich_help_panel=_PANEL)
def predict(
    model: AnyModel,
    files: Annotated[list[Path], typer.Argument(exists=True, help="The files to label, or folders of them.")],
    as_json: AsJson = False,
    as_csv: Annotated[bool, typer.Option("--csv", help="Print a CSV table, with every probability.")] = False,
    timeline: Annotated[bool, typer.Option("--timeline", help="List the events in long recordings.")] = False,
    least_sure: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="Print only the N files that are most worth labelling.")
    ] = None,
    code: OwnCode = None,
    card: FirstModel = None,
    gpu: Annotated[bool, typer.Option("--gpu", help="Use a GPU, whose memory a running search may need.")] = False,
) -> None:
    """Label new files, prepared just as the training data was."""
    if as_json and as_csv:
        raise typer.BadParameter("Give --json or --csv, not both.")
    if timeline and least_sure:
        raise typer.BadParameter("Give --timeline or --least-sure, not both.")
    from cnntune.cli.predicting import Form, predict_files

    form: Form = "text"
    if as_json:
        form = "json"
    elif as_csv:
        form = "csv"
    predict_files(model, files, code or [], form, card_from=card, gpu=gpu, timeline=timeline, least_sure=least_sure)


@app.command(rich_help_panel=_PANEL)
def evaluate(
    model: AnyModel,
    data: Annotated[
        str, typer.Argument(help="Labelled data in any layout that `run` takes, or a spec that names some.")
    ],
    against: Annotated[
        Path | None, typer.Option(exists=True, metavar="MODEL", help="Compare with this model, on the same samples.")
    ] = None,
    settings: DatasetOptions = None,
    code: OwnCode = None,
    as_json: AsJson = False,
) -> None:
    """Score a model on all of some labelled data, and show its weakest classes and its worst mistakes."""
    from cnntune.cli.reviewing import evaluate_model
    from cnntune.cli.spec_argument import read_spec_argument, with_dataset_options

    local = with_dataset_options(read_spec_argument(data), settings)
    models = [model]
    if against:
        models.append(against)
    evaluate_model(models, local, code or [], as_json=as_json)


@app.command(rich_help_panel=_PANEL)
def explain(
    model: AnyModel,
    file: Annotated[
        Path,
        typer.Argument(
            exists=True, dir_okay=False, help="The picture, sound or signal whose answer is to be explained."
        ),
    ],
    out: Annotated[
        Path, typer.Option(metavar="MAP", help="The picture to write, or a .npy file for the heat map alone.")
    ] = Path("explanation.png"),
    label: Annotated[
        str | None, typer.Option(help="The class, tag or target to explain.", show_default="its answer")
    ] = None,
    code: OwnCode = None,
) -> None:
    """Draw a heat map of the parts of a file that speak for the model's answer."""
    from cnntune.cli.reviewing import explain_answer

    explain_answer(model, file, out, label, code or [])


@app.command(rich_help_panel=_PANEL)
def export(
    model: Model,
    out: Annotated[
        Path,
        typer.Argument(help="What to write: a file that ends in .onnx or .tflite, or a new folder for a SavedModel."),
    ],
    int8: Annotated[bool, typer.Option("--int8", help="Store the weights in 8 bits, for a smaller file.")] = False,
    integer: Annotated[
        list[Path] | None,
        typer.Option(
            exists=True, metavar="DATA", help="Compute in 8-bit integers, calibrated on these training files."
        ),
    ] = None,
    check: Annotated[
        list[Path] | None,
        typer.Option(exists=True, metavar="PATH", help="Compare with Keras on these files, not on made-up samples."),
    ] = None,
    code: OwnCode = None,
    card: FirstModel = None,
    as_json: AsJson = False,
) -> None:
    """Write a model for ONNX, LiteRT or TensorFlow Serving, and check its outputs."""
    from cnntune.cli.exporting import export_model

    export_model(
        model, out, code or [], check or [], card_from=card, int8=int8, training_data=integer or [], as_json=as_json
    )


@app.command(rich_help_panel=_PANEL)
def log(
    search: Annotated[str, typer.Argument(help="A run's folder of results, or a search's id or name on a server.")],
    tensorboard: Annotated[
        Path | None,
        typer.Option(
            metavar="DIR",
            help="Write for TensorBoard, into this log folder. That is the default without --mlflow.",
            show_default="cnntune-logs",
        ),
    ] = None,
    mlflow: Annotated[
        str | None,
        typer.Option(
            metavar="URI", help="Write to MLflow at this tracking URI, such as sqlite:///mlflow.db or a server's."
        ),
    ] = None,
    url: Url = None,
) -> None:
    """Write a search's trials for TensorBoard or MLflow."""
    from cnntune.cli.tracking.command import log_search

    if not tensorboard and not mlflow:
        tensorboard = Path("cnntune-logs")
    log_search(search, url, tensorboard, mlflow)
