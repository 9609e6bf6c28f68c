"""Live progress of a search: a bar on a terminal, and plain lines in a log."""

import time

from rich.progress import BarColumn, MofNCompleteColumn, Progress, ProgressColumn, TaskID, TextColumn

from veritune.cli.output import console
from veritune.measure.trial import Trial
from veritune.search.strategy import BATCH
from veritune.support import formatting
from veritune.targets.base import Target
from veritune.tuning.finalists import ranked
from veritune.tuning.run import Watcher
from veritune.workloads.workload import Workload


def live_line(*columns: ProgressColumn) -> Progress:
    """The columns are followed by the task's description."""
    words, errors = TextColumn("{task.description}", markup=False), console(to_stderr=True)
    return Progress(*columns, words, console=errors, transient=True, refresh_per_second=2, redirect_stdout=False)


class LiveProgress(Watcher):
    def __init__(self) -> None:
        self._bar = live_line(MofNCompleteColumn(), BarColumn(24))
        self._task: TaskID | None = None

    def note(self, message: str) -> None:
        self._bar.console.print(message, soft_wrap=True)

    def started(self, workload: Workload, target: Target, total: int, resumed: list[Trial]) -> None:
        self.note(f"Tuning {workload} on {target.name} ({target.device})")
        if resumed:
            self.note(f"resuming after {len(resumed)} trials")
        self._trials, self._resumed, self._total = list(resumed), len(resumed), total
        self._kind, self._start = target.time_kind, time.monotonic()
        if self._bar.console.is_terminal:
            self._task = self._bar.add_task("building the first candidates", total=total, completed=len(resumed))
            self._bar.start()

    def tried(self, trial: Trial) -> None:
        self._trials.append(trial)
        done = len(self._trials)
        best = next((each.latency_us for each in ranked(self._trials)), None)
        rejects = sum(each.status != "ok" for each in self._trials)
        # Results come a batch at a time, so the pace is that of the whole batch.
        paid_for = done - self._resumed + -(done - self._resumed) % BATCH
        minutes, seconds = divmod(round((time.monotonic() - self._start) / paid_for * (self._total - done)), 60)
        status = f"best {formatting.duration(best, self._kind)}, {rejects} rejected, {minutes}:{seconds:02} left"
        if self._task is not None:
            self._bar.update(self._task, completed=done, description=status)
        elif done % BATCH == 0 or done == self._total:
            self.note(f"trial {done}/{self._total}: {status}")

    def deciding(self) -> None:
        self.close()
        self.note("checking the winner on fresh inputs")

    def close(self) -> None:
        if self._task is not None:
            self._bar.stop()
            self._bar.remove_task(self._task)
            self._task = None
