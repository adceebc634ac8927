"""Arguments and options that several commands share."""

import functools
from collections.abc import Callable, Sequence
from itertools import zip_longest
from os import PathLike
from pathlib import Path
from typing import NamedTuple

import click

from streamnb.transports.files.chunk import FileOptions, Input
from streamnb.transports.files.formats import FORMATS

EXISTING = click.Path(exists=True, dir_okay=False, path_type=Path)
INPUT = click.Path(exists=True, allow_dash=True)  # a directory is a Parquet data set, or mail


class _Output(click.Path):
    def convert(self, value: str | PathLike[str], param: click.Parameter | None, ctx: click.Context | None) -> Path:
        path = Path(str(super().convert(value, param, ctx)))
        if not path.parent.is_dir():
            self.fail(f"the directory {str(path.parent)!r} does not exist.", param, ctx)
        return path


OUTPUT = _Output(dir_okay=False, writable=True)
config_argument = click.argument("config_path", metavar="CONFIG", type=EXISTING)
model_argument = click.argument("model_path", metavar="MODEL", type=EXISTING)
as_option = click.option(
    "--as", "classes", metavar="CLASS", multiple=True, help="Label all the mail of an input. Give one for each input."
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
state_option = click.option(
    "--state", type=click.Path(file_okay=False, path_type=Path), help="The state directory, instead of state.path."
)
listen_option = click.option("--listen", metavar="HOST:PORT", help="Serve HTTP here, instead of at http.listen.")
log_format_option = click.option("--log-format", type=click.Choice(["text", "json"]), default="text", show_default=True)
reset_option = click.option(
    "--reset-feature", "reset", metavar="NAME", multiple=True, help="Drop what was learned about a feature. Repeatable."
)


def refuse_to_overwrite(output: Path, option: str, *inputs: str | None) -> None:
    """An output replaces its file, so it may not be an input, or what is plainly a model, a config or a table."""
    if output.is_file() and (
        output.suffix.lower() in (".npz", ".toml", ".csv", ".tsv", ".gz", ".xlsx", ".parquet", ".eml", ".mbox")
        or any(output.samefile(path) for path in inputs if path and path != "-")
    ):
        raise click.UsageError(f"{option} would overwrite {str(output)!r}; choose another file.")


def with_classes(paths: Sequence[str], classes: Sequence[str]) -> list[Input]:
    """Pair the inputs with their `--as`, in order. A forgotten one must not give an input another's class."""
    if classes and len(classes) != len(paths):
        raise click.UsageError(
            f"give each input an --as of its own; there are {len(paths)} and {len(classes)}. To label many files "
            "alike, give their directory."
        )
    if not all(name.strip() and name.isprintable() for name in classes):
        raise click.UsageError("--as needs the name of a class.")
    if paths.count("-") > 1:
        raise click.UsageError("stdin can be read only once.")
    return [Input(path, label) for path, label in zip_longest(paths, classes)]


def input_arguments(command: Callable[..., None]) -> Callable[..., None]:
    """Adds the files to read and their `--as`, and passes them on as `inputs`."""

    @click.argument("files", metavar="FILE...", type=INPUT, nargs=-1, required=True)
    @as_option
    @functools.wraps(command)
    def with_inputs(files: tuple[str, ...], classes: tuple[str, ...], **others: object) -> None:
        command(inputs=with_classes(files, classes), **others)

    return with_inputs


def file_options(command: Callable[..., None]) -> Callable[..., None]:
    """Adds the options that settle how a file is read, and passes them on as `reading`."""

    @click.option("--format", "form", type=click.Choice(FORMATS), help="Default: by the name or content.")
    @click.option("--encoding", default="utf-8", show_default=True, help="The file's text encoding.")
    @click.option("--decimal", type=click.Choice([".", ","]), help="The decimal mark of a table's numbers.")
    @click.option("--columns", metavar="A,B,...", help="Column names, for a table with no header.")
    @click.option("--sheet", metavar="NAME", help="A workbook's sheet. Default: the one with the config's columns.")
    @click.option("--backslash-escapes", is_flag=True, help='A table writes \\" for a quote and \\n for a line break.')
    @functools.wraps(command)
    def with_reading(
        form: str | None,
        encoding: str,
        decimal: str | None,
        columns: str | None,
        sheet: str | None,
        backslash_escapes: bool,
        **others: object,
    ) -> None:
        command(reading=FileOptions(form, encoding, decimal, _names(columns), sheet, backslash_escapes), **others)

    return with_reading


class LabelOptions(NamedTuple):
    path: str
    reading: FileOptions


def label_options(command: Callable[..., None]) -> Callable[..., None]:
    """Goes below `file_options`. Adds the options for a second file, and passes them on as `labels`."""

    @click.option(
        "--labels",
        type=click.Path(exists=True, path_type=Path),
        metavar="FILE",
        help="Take the labels from this file, by id or in order.",
    )
    @click.option("--label-columns", metavar="A,B,...", help="Column names, for a table of labels with no header.")
    @functools.wraps(command)
    def with_labels(labels: Path | None, label_columns: str | None, reading: FileOptions, **others: object) -> None:
        if label_columns and not labels:
            raise click.UsageError("--label-columns needs --labels.")
        own = reading._replace(format=None, columns=_names(label_columns), sheet=None, holds_labels=True)
        command(reading=reading, labels=LabelOptions(str(labels), own) if labels else None, **others)

    return with_labels


def _names(listed: str | None) -> list[str] | None:
    return [name.strip() for name in listed.split(",")] if listed else None
