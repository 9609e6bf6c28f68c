"""Run the search against a table of measured times, revealing a row only when it is tried."""

import csv
import gzip
import io
import zlib
from collections.abc import Sequence
from pathlib import Path

from veritune.errors import InputError
from veritune.search.space import Knob, Point, Setting, Space
from veritune.search.strategy import Search
from veritune.support import parsing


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
    """A CSV file, plain or gzipped: one column per knob, then the time, which is empty for a failed config."""

    def __init__(self, path: Path) -> None:
        header, *rows = _read_rows(path)
        points: dict[Point, int] = {}
        self.times: list[float | None] = []
        for line, row in rows:
            if len(row) != len(header[1]):
                raise InputError(f"{path}:{line}: {len(row)} fields, where the header has {len(header[1])}")
            point = tuple(map(_setting, row[:-1]))
            if points.setdefault(point, line) != line:
                raise InputError(f"{path}:{line}: repeats the config of line {points[point]}")
            self.times.append(parsing.number(row[-1], f"{path}:{line}: the time", 1e-300) if row[-1].strip() else None)
        if len(header[1]) < 2 or not any(self.times):
            raise InputError(f"{path} needs a column per knob, then a column with at least one measured time")
        self.best = min(filter(None, self.times))
        self.space = TableSpace(header[1][:-1], list(points))

    def replay(self, trials: int, seed: int) -> list[int]:
        """Return the rows that the search tries, in order."""
        tried = []
        search = Search(self.space, seed)
        for batch in search.batches(trials):
            for config in batch:
                tried.append(self.space.rows[self.space.point(config)])
                search.tell(config, self.times[tried[-1]])
        return tried

    def score(self, tried: Sequence[int]) -> float:
        """The best possible time over the best time found: 1 is perfect, and 0 means that everything failed."""
        return max((self.best / time for row in tried if (time := self.times[row])), default=0.0)


def replay_seeds(path: Path, trials: int, seeds: Sequence[int]) -> list[list[int]]:
    table = Table(path)
    return [table.replay(trials, seed) for seed in seeds]


def _read_rows(path: Path) -> list[tuple[int, list[str]]]:
    try:
        data = path.read_bytes()
        text = (gzip.decompress(data) if data.startswith(b"\x1f\x8b") else data).decode("utf-8-sig")
        rows = [(line, row) for line, row in enumerate(csv.reader(io.StringIO(text, newline="")), 1) if row]
    except (OSError, EOFError, UnicodeDecodeError, zlib.error, csv.Error) as error:
        raise InputError(f"cannot read {path}: {getattr(error, 'strerror', None) or error}") from None
    if not rows:
        raise InputError(f"{path} is empty")
    return rows


def _setting(text: str) -> Setting:
    try:
        return parsing.number(text, "a value")
    except InputError:
        return text.strip()


def _order(value: Setting) -> tuple[bool, Setting]:
    return isinstance(value, str), value
