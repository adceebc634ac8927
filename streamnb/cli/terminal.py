"""Tables and progress bars. Users' text is never read as markup or as a control sequence."""

import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

import click

from streamnb.monitoring.logs import printable
from streamnb.records import Batch

if TYPE_CHECKING:
    from streamnb.transports.files.source import Source


def say(text: str = "") -> None:
    click.echo(printable(text))


def print_json(value: object) -> None:
    import orjson

    click.echo(orjson.dumps(value, option=orjson.OPT_INDENT_2))


def print_table(header: list[str], rows: Iterable[Iterable[object]], left: Iterable[int] = (0,)) -> None:
    """The columns whose numbers are in `left` are aligned left, and the others right."""
    from rich import box
    from rich.console import Console
    from rich.table import Column, Table
    from rich.text import Text

    columns = [
        Column(Text(printable(name)), justify="left" if i in left else "right", overflow="fold")
        for i, name in enumerate(header)
    ]
    table = Table(*columns, box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for row in rows:
        table.add_row(*(Text(printable(_cell(value))) for value in row))
    console = Console(width=None if sys.stdout.isatty() else 160)
    with console.capture() as captured:
        console.print(table)
    click.echo("\n".join(line.rstrip() for line in captured.get().splitlines()) + "\n")


def _cell(value: object) -> str:
    if value is None:
        return "–"
    if isinstance(value, float):
        return f"{value:.3f}"
    if isinstance(value, int):
        return f"{value:,}"
    return str(value)


@contextmanager
def progress(source: "Source", prints_results: bool = False) -> Iterator[Callable[..., None]]:
    """Gives a function that moves a bar on stderr, if that is a terminal which results are not scrolling through."""
    if not sys.stderr.isatty() or source.is_stdin or (prints_results and sys.stdout.isatty()):
        yield lambda *_: None
        return
    from rich.console import Console
    from rich.markup import escape
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
        task = bar.add_task(escape(printable(source.name)), total=1)
        yield lambda *_: bar.update(task, completed=source.fraction_read)


def batches(source: "Source", prints_results: bool = False) -> Iterator[Batch]:
    with progress(source, prints_results) as advance:
        for chunk in source.chunks():
            yield chunk.batch(source.name)
            advance()
