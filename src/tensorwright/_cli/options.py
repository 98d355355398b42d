"""The arguments and flags that several commands share."""

import csv
import functools
import inspect
import json
from collections.abc import Callable, Sequence
from typing import Annotated, Any

import typer

from tensorwright._base import precision
from tensorwright._base.errors import InputError
from tensorwright._runtime import tolerance
from tensorwright._sources.options import ModelOptions
from tensorwright._sources.pretrained import LongText, Modality, Pooling, Task
from tensorwright._tensor import Signature
from tensorwright.dtypes import String

ModelArgument = Annotated[
    str,
    typer.Argument(
        metavar="MODEL",
        help="An ONNX or a tree library's file, a model's folder, or hf://owner/repo[/path.onnx].",
    ),
]
InputsArgument = Annotated[
    list[str] | None,
    typer.Argument(
        metavar="[INPUT]...",
        help="An .npz or JSON file of named values, name=FILE, or an inline value: x='[1,2]'. "
        "For several pictures, repeat image=FILE.",
    ),
]
Engine = Annotated[str, typer.Option(help="auto, onnxruntime, openvino, fused, host or reference.")]
Device = Annotated[str, typer.Option(help="cpu, gpu or gpu:N.")]
Threads = Annotated[
    int | None, typer.Option(min=1, help="Threads to compute on.", show_default="one a core")
]
Exact = Annotated[
    bool, typer.Option(help="--no-exact takes a named engine as it is, wrong answers included.")
]
Precision = Annotated[
    precision.Precision | None,
    typer.Option(help="The format of products with constant weights.", show_default="float32"),
]
Metric = Annotated[tolerance.Metric, typer.Option(help="How --tolerance measures the error.")]
Tolerance = Annotated[
    float | None,
    typer.Option(help="Allow a lower precision, if tuning measured this error at most."),
]
Outputs = Annotated[
    list[str] | None, typer.Option(metavar="NAME,...", help="Compute only these outputs.")
]
Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Pad = Annotated[
    list[str] | None,
    typer.Option(metavar="NAME=VALUE", help="Pad this input with this value, which must be inert."),
]
Batchable = Annotated[
    bool | None,
    typer.Option(help="Declare or deny that axis 0 of every input and output counts rows."),
]
Sizes = Annotated[
    list[str] | None,
    typer.Option("--size", metavar="NAME=N", help="A named dimension's size in generated inputs."),
]


def _model_flag(help: str, *names: str, **settings: Any) -> Any:
    return typer.Option(*names, help=help, rich_help_panel="Model", **settings)


def _model_options(
    task: Annotated[Task | None, _model_flag("What a pretrained model is for.")] = None,
    file: Annotated[str | None, _model_flag("An ONNX file to use as its network.")] = None,
    modality: Annotated[Modality | None, _model_flag("For a model that takes either.")] = None,
    pooling: Annotated[Pooling | None, _model_flag("How to pool an embedding.")] = None,
    prompts: Annotated[
        list[str] | None,
        _model_flag("A prefix that prompt_name can choose.", "--prompt", metavar="NAME=PREFIX"),
    ] = None,
    dimensions: Annotated[int | None, _model_flag("Values to keep of an embedding.", min=1)] = None,
    max_length: Annotated[int | None, _model_flag("The most tokens of a text.", min=1)] = None,
    long_text: Annotated[
        LongText | None, _model_flag("What to do with a text that has more tokens.")
    ] = None,
    defaults: Annotated[
        list[str] | None,
        _model_flag(
            "For rows that leave an input out, as in language=fr.",
            "--default",
            metavar="NAME=VALUE",
        ),
    ] = None,
    contributions: Annotated[
        bool, _model_flag("Add each feature's share of a tree model's score.", "--contributions")
    ] = False,
) -> ModelOptions:
    given = dict(locals())
    given["prompts"] = assignments("--prompt", prompts) or None
    given["defaults"] = assignments("--default", defaults) or None
    return ModelOptions(**given)


def with_model_flags(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command the flags above, in place of its parameter `model_options`.

    Typer cannot share a group of flags, and reads a command's from its signature.
    """
    flags = inspect.signature(_model_options).parameters
    own = dict(inspect.signature(command).parameters)
    del own["model_options"]
    parameters = [p.replace(kind=p.KEYWORD_ONLY) for p in (own | flags).values()]

    @functools.wraps(command)
    def with_flags(**given: Any) -> None:
        chosen = _model_options(**{name: given.pop(name) for name in flags})
        command(model_options=chosen, **given)

    vars(with_flags)["__signature__"] = inspect.Signature(parameters)
    with_flags.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return with_flags


def assignments(flag: str, items: Sequence[str] | None) -> dict[str, str]:
    """Read a repeated flag's `NAME=VALUE` items."""
    assigned: dict[str, str] = {}
    for item in items or ():
        name, equals, value = item.partition("=")
        if not (name and equals):
            raise InputError(f"Expected {flag} NAME=VALUE; got {item!r}.")
        if name in assigned:
            raise InputError(f"{flag} gives {name!r} twice.")
        assigned[name] = value
    return assigned


def parse_names(items: Sequence[str] | None) -> list[str]:
    """Names between commas. One that has a comma is quoted, as in CSV."""
    rows = csv.reader((item.replace("\n", " ") for item in items or ()), skipinitialspace=True)
    return [name for row in rows for name in row if name]


def parse_columns(items: Sequence[str] | None) -> dict[str, list[str]]:
    """Read `--input`."""
    return {name: parse_names([text]) for name, text in assignments("--input", items).items()}


def parse_pad(items: Sequence[str] | None, signature: Signature | None = None) -> dict[str, object]:
    """Read `--pad`. A value is JSON, or else text; for a string input it is always text."""
    inputs = signature.inputs if signature else {}
    pad: dict[str, object] = {}
    for name, text in assignments("--pad", items).items():
        try:
            pad[name] = (
                text if name in inputs and inputs[name].dtype is String else json.loads(text)
            )
        except ValueError:
            pad[name] = text
    return pad


def parse_sizes(items: Sequence[str] | None) -> dict[str, int]:
    """Read `--size`."""
    sizes = assignments("--size", items)
    for name, text in sizes.items():
        if not text.isdecimal():
            raise InputError(f"Expected a whole number for --size {name}; got {text!r}.")
    return {name: int(text) for name, text in sizes.items()}
