"""What the layouts share in emitting one block of rows."""

from collections.abc import Iterator

from veritune.lang.graph import Value
from veritune.lang.operations import Extent
from veritune.targets.cpu.column_sums import ColumnSums
from veritune.targets.cpu.emitter import Expr, index
from veritune.targets.cpu.maths import Maths
from veritune.targets.cpu.scope import KernelWriter, Scope


class RowBlock:
    """`count` rows from `first_row`. `rows` holds their per-row values, as one vector with a lane for each row."""

    def __init__(self, kernel: KernelWriter, sums: ColumnSums, count: int, first_row: Expr) -> None:
        self.kernel, self.emitter, self.config = kernel, kernel.emitter, kernel.config
        self.sums, self.count, self.first_row = sums, count, first_row
        self.rows = Scope(kernel, Maths(self.emitter, count), self._fetch_row)

    def write_rows(self) -> None:
        for name, value in self.kernel.outputs.items():
            if value.extent == Extent.ROWS:
                self.kernel.write(name, self.first_row, self.rows.maths, self.rows[value])

    def _fetch_row(self, value: Value) -> Expr | None:
        return self.kernel.read(str(value.detail), self.first_row, self.rows.maths) if value.op == "input" else None

    def _chunks(self, size: int) -> Iterator[tuple[Expr, int]]:
        """Loop over the classes `size` at a time, giving the first class and the length of each chunk."""
        chunks, rest = divmod(self.kernel.classes, size)
        if chunks:
            with self.emitter.loop(chunks) as chunk:
                yield self.emitter.let(chunk * size), size
        if rest:
            yield index(chunks * size), rest

    def _prefetched(self) -> list[str]:
        """The arrays that are worth prefetching, which a streamed output is not."""
        streamed = self.kernel.outputs if self.config["streaming"] else {}
        wide = [name for name, tensor in self.kernel.tensors.items() if tensor.extent == Extent.FULL]
        return [name for name in wide if name not in streamed and self.config["prefetch"] != "none"]
