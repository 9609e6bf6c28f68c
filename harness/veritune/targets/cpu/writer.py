"""The function under construction: its parameters, and reads and writes of its arrays."""

import numpy as np
from tvm import tirx

from veritune.lang.graph import Value
from veritune.lang.operations import Extent
from veritune.search.space import Config
from veritune.targets.cpu import machine
from veritune.targets.cpu.emitter import Emitter, Expr, index, lanes_of
from veritune.targets.cpu.launcher import MAX_ARRAYS
from veritune.targets.cpu.maths import Maths
from veritune.workloads.workload import Workload

_CACHE_LINE = 64
_LOCALITY = {"l1": 3, "l2": 2}


class KernelWriter(Emitter):
    """`Kernel` in driver.cc explains the parameters. Any of `results` that the op lacks is kept between passes."""

    def __init__(self, workload: Workload, class_ids: str | None, results: list[str]) -> None:
        super().__init__()
        self.workload, self.classes, self.class_ids = workload, workload.classes, class_ids
        self.tensors = {tensor.name: tensor for tensor in workload.signature.tensors}
        blocks, self._aligned = self.scalar_parameter("blocks"), self.scalar_parameter("aligned")
        self.scratch = self.array_parameter("scratch", "float32")
        self._buffers = {name: self.array_parameter(f"arg_{name}", each.dtype) for name, each in self.tensors.items()}
        for number in range(len(self.tensors), MAX_ARRAYS):
            self.array_parameter(f"unused{number}", "float32")
        self._batch = blocks, self.scalar_parameter("rows"), self.scalar_parameter("plane")
        self.turn, self._kept = self.scalar_parameter("turn"), self.array_parameter("kept", "float32")
        kept = [name for name in results if name not in self.tensors]
        self.kept_at = {name: number * self.classes for number, name in enumerate(kept)}
        first, *_, last = self.tensors
        self.overwritten = first if workload.in_place else None
        if workload.in_place:  # through one pointer, since LLVM is told that no two overlap
            self._buffers[last] = self._buffers[first]

    def begin_pass(self, config: Config, outputs: dict[str, Value], sum_lanes: int, over_rows: bool) -> None:
        """Each class of each column sum gets `sum_lanes` partial sums, at the start of the scratch memory."""
        self.config, self.outputs, self.scratch_floats = config, machine.with_rows(outputs), 0
        self.blocks, self.rows, self.plane = self._batch if over_rows else [index(1)] * 3
        summed = [name for name, value in outputs.items() if value.op == "column_sum"]
        self.sums, self._sum_lanes = {name: self.reserve(self.classes * sum_lanes) for name in summed}, sum_lanes

    def reserve(self, floats: int) -> int:
        """Return the offset of a new stretch of the thread's scratch memory."""
        start = self.scratch_floats
        self.scratch_floats += floats + -floats % 16
        return start

    def read(self, name: str, start: Expr, lanes: int = 1, dtype: str = "float32") -> Expr:
        if name in self.kept_at:
            return self.load(self._kept, start + self.kept_at[name], lanes)
        stored = self.load(self._buffers[name], start, lanes)
        return Maths(self, lanes).cast(stored, "int32" if name == self.class_ids else dtype)

    def write(self, name: str, start: Expr, value: Expr) -> None:
        if name in self.kept_at:
            return self.store(self._kept, start + self.kept_at[name], value)
        tensor = self.tensors[name]
        value = Maths(self, lanes_of(value)).cast(value, tensor.dtype)
        if self.config["streaming"] and tensor.extent == Extent.FULL:
            self.stream(self._buffers[name], start, value, tensor.dtype, self._aligned)
        else:
            self.store(self._buffers[name], start, value)

    def add_to_sum(self, name: str, first_class: Expr, terms: Expr) -> None:
        place, lanes = first_class * self._sum_lanes + self.sums[name], lanes_of(terms)
        self.store(self.scratch, place, Maths(self, lanes).add(self.load(self.scratch, place, lanes), terms))

    def write_sums(self) -> None:
        """Emit the driver's last call, which has no blocks, and finds the sums of all rows in the scratch memory."""
        for name, place in self.sums.items():
            with self.when(tirx.EQ(self.blocks, index(0))), self.loop(self.classes) as number:
                first = number * self._sum_lanes + place
                parts = [self.load(self.scratch, first + lane, 1) for lane in range(self._sum_lanes)]
                self.write(name, number, Maths(self, 1).fold("sum", parts))

    def prefetch(self, name: str, start: Expr, offsets: range) -> None:
        """Fetch the cache lines that begin among the elements at `offsets` from `start`, if the config asks for it."""
        per_line = _CACHE_LINE // np.dtype(self.tensors[name].dtype).itemsize
        for offset in offsets if self.config["prefetch"] != "none" else ():
            if offset % per_line == 0:
                self.prefetch_line(self._buffers[name], start + offset, _LOCALITY[str(self.config["prefetch"])])
