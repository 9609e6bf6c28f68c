"""Sums over the rows. A kernel adds to partial sums at the start of its scratch memory, and the driver joins those."""

from tvm import tirx

from veritune.lang.graph import Value
from veritune.targets.cpu.emitter import Expr, index
from veritune.targets.cpu.maths import Maths
from veritune.targets.cpu.scope import KernelWriter, fold


class ColumnSums:
    """Each class of each sum has `lanes` partial sums, side by side. It must be the first to reserve scratch memory."""

    def __init__(self, kernel: KernelWriter, outputs: dict[str, Value], lanes: int) -> None:
        self.kernel, self.lanes = kernel, lanes
        self._sums = {name: value for name, value in outputs.items() if value.op == "column_sum"}
        self.places = {name: kernel.reserve(kernel.classes * lanes) for name in self._sums}
        self.floats = kernel.scratch_floats

    def add(self, name: str, first_class: Expr, maths: Maths, terms: Expr) -> None:
        emitter, scratch = self.kernel.emitter, self.kernel.scratch
        place = first_class * self.lanes + self.places[name]
        emitter.store(scratch, place, maths.lanes, maths.add(emitter.load(scratch, place, maths.lanes), terms))

    def emit_outputs(self) -> None:
        """Emit the last call, which has no blocks, and finds the sums of all rows in the scratch memory."""
        kernel, emitter, maths = self.kernel, self.kernel.emitter, Maths(self.kernel.emitter, 1)
        for name, value in self._sums.items():
            with emitter.when(tirx.EQ(kernel.blocks, index(0))), emitter.loop(kernel.classes) as number:
                first = number * self.lanes + self.places[name]
                parts = [emitter.load(kernel.scratch, first + lane, 1) for lane in range(self.lanes)]
                kernel.write(name, number, maths, fold(maths, value, parts))
