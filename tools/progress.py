"""Progress display for long jobs. It writes to standard error, so that standard output holds only `--json` output."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn

ProgressCallback = Callable[[float, str], None]
"""Called with the completed fraction, from 0 to 1, and a short description of the current step."""


def ignore_progress(fraction: float, note: str) -> None:
    """A `ProgressCallback` that does nothing."""


def make_stage_callback(on_progress: ProgressCallback, start: float, end: float, name: str) -> ProgressCallback:
    """Return a callback for one stage of a job, which maps its progress to the range from `start` to `end`."""
    return lambda fraction, note: on_progress(start + fraction * (end - start), f"{name}: {note}")


@contextmanager
def show_progress(title: str) -> Iterator[ProgressCallback]:
    """Yield a callback that updates a progress bar on a terminal, and otherwise prints a line for each 10%."""
    console = Console(stderr=True)
    if not console.is_terminal:
        last_decile = -1

        def print_line(fraction: float, note: str) -> None:
            nonlocal last_decile
            if int(fraction * 10) > last_decile:
                last_decile = int(fraction * 10)
                console.print(f"{title}: {fraction:4.0%} {note}", markup=False, highlight=False, soft_wrap=True)

        yield print_line
        return
    note_column = TextColumn("{task.description}", markup=False)
    columns = (TextColumn(title, markup=False), BarColumn(24), TaskProgressColumn(), TimeElapsedColumn(), note_column)
    with Progress(*columns, console=console, transient=True, refresh_per_second=4) as bar:
        task = bar.add_task("", total=1.0)
        yield lambda fraction, note: bar.update(task, completed=fraction, description=note)
