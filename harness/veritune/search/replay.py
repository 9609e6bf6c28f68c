"""Run the search against a table of measured times, revealing a row only when it is tried."""

from collections.abc import Sequence
from pathlib import Path

from veritune.search.space import Knob, Point, Setting, Space
from veritune.search.strategy import Search
from veritune.search.tables import measurements


class TableSpace(Space):
    """The configs of a table. It holds no times, so the search cannot see them."""

    def __init__(self, names: Sequence[str], points: Sequence[Point]) -> None:
        columns = zip(*points, strict=True)
        super().__init__(
            [Knob(name, tuple(sorted(set(c), key=_order))) for name, c in zip(names, columns, strict=True)]
        )
        self.listed = list(points)
        self.rows = {point: row for row, point in enumerate(points)}

    def admit(self, point: Point) -> Point | None:
        return point if point in self.rows else None


class Table:
    """A file of measured configs. docs/search.md gives the formats."""

    def __init__(
        self, path: Path, objective: str | None = None, maximize: bool | None = None, knobs: Sequence[str] = ()
    ) -> None:
        self.measurements = measurements.read(path, objective, maximize, knobs)
        self.times = self.measurements.costs
        self.best = min(filter(None, self.times))
        self.space = TableSpace(self.measurements.knobs, self.measurements.points)

    def replay(self, trials: int, seed: int) -> list[int]:
        """Return the rows that the search tries, in order."""
        tried = []
        search = Search(self.space, seed)
        for batch in search.batches(trials):
            for config in batch:
                tried.append(self.space.rows[self.space.point(config)])
                search.tell(config, self.times[tried[-1]])
        return tried

    def replays(self, trials: int, seeds: Sequence[int]) -> list[list[int]]:
        return [self.replay(trials, seed) for seed in seeds]

    def score(self, tried: Sequence[int]) -> float:
        """The best possible time over the best time found: 1 is perfect, and 0 means that everything failed."""
        return max((self.best / time for row in tried if (time := self.times[row])), default=0.0)


def _order(value: Setting) -> tuple[bool, Setting]:
    return isinstance(value, str), value
