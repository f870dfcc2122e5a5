"""The terminal. Messages and progress bars go to standard error, and only results to standard output."""

import logging
import re
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, ProgressColumn, Task, TextColumn, TimeRemainingColumn
from rich.text import Text

# Control characters but tab and newline, overrides of the writing direction, and a name's bytes that are not UTF-8.
_UNPRINTABLE = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    """With whatever a terminal would obey spelled out as an escape."""
    return _UNPRINTABLE.sub(lambda found: found[0].encode("unicode_escape").decode(), text)


class Terminal(Console):
    """A console on which every string, in a table too, is only text: neither "[bold]" nor an escape has an effect."""

    def __init__(self, stderr: bool = False) -> None:
        super().__init__(stderr=stderr, markup=False, highlight=False, emoji=False)

    def render_str(self, text: str, **options: Any) -> Text:
        return super().render_str(printable(text), **options)


messages = Terminal(stderr=True)


def say(message: str) -> None:
    messages.print(message, soft_wrap=True)


def show(result: object) -> None:
    """Print to standard output."""
    print(printable(str(result)))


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
        yield partial(bar.advance, bar.add_task(printable(title), total=total, unit=unit))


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
