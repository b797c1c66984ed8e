"""Arguments that several commands take. The manual's tables are made from each `help`."""

from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

SpecOrData = Annotated[
    str, Argument(metavar="SPEC_OR_DATA", help="A YAML or JSON spec, or data: a path, a stored name or builtin:digits.")
]
Dataset = Annotated[str | None, Option(metavar="PATH", help="Use this data in place of the spec's.")]
DatasetOptions = Annotated[
    list[str] | None,
    Option(
        "--set",
        metavar="KEY=VALUE",
        help="Set a key of the spec's dataset section, such as window=64. It can be given several times.",
    ),
]
Minutes = Annotated[float | None, Option(help="The time budget in minutes, in place of the spec's max_minutes.")]
Home = Annotated[
    Path | None,
    Option(metavar="DIR", help="The folder in which searches and data sets are kept.", show_default="~/.cnntune"),
]
Workers = Annotated[
    int | None,
    Option(min=0, max=1024, help="How many workers to start on this machine.", show_default="one for each GPU or core"),
]
Cpu = Annotated[bool, Option("--cpu", help="Train on the CPU, even if there is a GPU.")]
Code = Annotated[
    list[Path] | None,
    Option(exists=True, metavar="PATH", help="A Python file, or a folder of them, that specs may name."),
]
AsJson = Annotated[bool, Option("--json", help="Print the result as JSON.")]
Url = Annotated[str | None, Option(help="The server's address.", show_default="CNNTUNE_URL, or http://localhost:8000")]
Out = Annotated[Path, Option(metavar="DIR", help="The folder that receives the model and the results.")]

DEFAULT_OUT = Path("cnntune-out")

_DEVICE = "For a device"
Format = Annotated[
    Literal["keras", "onnx", "tflite"] | None,
    Option("--format", help="Deliver the model as this kind of file, and score that file.", rich_help_panel=_DEVICE),
]
Integer = Annotated[
    bool,
    Option(
        "--integer",
        help="Deliver a model that computes wholly in 8-bit integers. Without --format, it is a LiteRT file.",
        rich_help_panel=_DEVICE,
    ),
]
Megabytes = Annotated[
    float | None, Option(help="The most megabytes that the delivered file may have.", rich_help_panel=_DEVICE)
]
Milliseconds = Annotated[
    float | None,
    Option(
        help="The most milliseconds that the delivered file may take for one sample, on one thread.",
        rich_help_panel=_DEVICE,
    ),
]

Earlier = Annotated[
    str | None,
    Option("--from", metavar="RESULTS", help="Go on from an earlier search: its folder of results, or its id."),
]
Corrections = Annotated[
    Path | None,
    Option(exists=True, dir_okay=False, metavar="FILE", help="A table of labels to change, such as suspects.csv."),
]
