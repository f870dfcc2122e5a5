"""Messages and progress bars. They go to standard error, so that standard output holds only results."""

import logging
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, ProgressColumn, Task, TextColumn, TimeRemainingColumn
from rich.text import Text

# Without markup, a label such as "[bold]" stays text.
messages = Console(stderr=True, markup=False, highlight=False, emoji=False)


def say(message: str) -> None:
    messages.print(message, soft_wrap=True)


class _Rate(ProgressColumn):
    def render(self, task: Task) -> Text:
        rate = task.completed / task.elapsed if task.elapsed else 0.0
        return Text(f"{rate:,.{0 if rate >= 100 else 1}f} {task.fields['unit']}/s")


@contextmanager
def progress(title: str, total: int | None, unit: str = "images", keep: bool = True) -> Iterator[Callable[[int], None]]:
    """A bar with a rate and the time left. Yields the function that advances it."""
    columns = (TextColumn("{task.description}", markup=False), BarColumn(20), MofNCompleteColumn(), _Rate())
    with Progress(
        *columns,
        TimeRemainingColumn(elapsed_when_finished=True),
        console=messages,
        transient=not keep,
        disable=not (keep or messages.is_terminal),
        refresh_per_second=2,
        speed_estimate_period=600,
        redirect_stdout=False,
    ) as bar:
        yield partial(bar.advance, bar.add_task(title, total=total, unit=unit))


@contextmanager
def quiet() -> Iterator[None]:
    """Keep other libraries' logs and warnings off the terminal. What matters in them is raised as an error."""
    before = logging.root.manager.disable
    logging.disable(logging.CRITICAL)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(before)
