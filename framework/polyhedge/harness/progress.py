"""Progress on standard error: a bar on a terminal, and an occasional line anywhere else."""

import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import timedelta

from rich import progress as bars
from rich.console import Console

from polyhedge.harness.tasks import Signal, Task
from polyhedge.report.text import COMPILING

_FIRST_LINE_SECONDS = 5.0


class Progress:
    """Counts the rounds played, over all runs."""

    def __init__(self, shown: bool) -> None:
        self._console = Console(stderr=True, quiet=not shown, markup=False, highlight=False)
        self._bar = bars.Progress(
            bars.BarColumn(),
            bars.TaskProgressColumn(),
            bars.TextColumn("{task.description}", markup=False),
            bars.TimeElapsedColumn(),
            bars.TimeRemainingColumn(),
            console=self._console,
            transient=True,
            redirect_stdout=False,
        )
        self._live = shown and sys.stderr.isatty()
        self._reached: dict[Task, int] = {}
        self._compiling = False
        self._total = self._done = self._batches = self._finished = 0
        self._began = time.monotonic()
        self._next_line = _FIRST_LINE_SECONDS

    def say(self, line: str) -> None:
        self._console.print(line, soft_wrap=True, emoji=False)

    def compiling(self) -> None:
        if not self._compiling:
            self._compiling = True
            self.say(COMPILING)

    @contextmanager
    def following(self, tasks: Sequence[Task]) -> Iterator[None]:
        self._total = sum(task.problem.rounds * len(task.runs) for task in tasks)
        self._batches, self._began = len(tasks), time.monotonic()
        self._bar.add_task("", total=self._total)
        if self._live:
            with self._bar:
                yield
        else:
            yield

    def signal(self, task: Task, signal: Signal) -> None:
        if signal == "compiling":
            self.compiling()
            return
        self._done += (signal - self._reached.get(task, 0)) * len(task.runs)
        self._reached[task] = signal
        batches = f"{self._finished:,} of {self._batches:,} batches"
        self._bar.update(self._bar.task_ids[0], completed=self._done, description=batches)
        elapsed = time.monotonic() - self._began
        if not self._live and elapsed >= self._next_line:
            self._next_line = elapsed + min(max(elapsed / 4, _FIRST_LINE_SECONDS), 300)
            spent = timedelta(seconds=round(elapsed))
            self.say(f"{self._done / self._total:4.0%} after {spent}, {batches} finished")

    def finish(self, task: Task) -> None:
        self._finished += 1
        self.signal(task, task.problem.rounds)
        del self._reached[task]
