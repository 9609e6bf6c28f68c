"""What a user's CCE and Ascend C have in common: the space of their knobs, and how their arguments are given."""

from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from veritune.checking.domain import Domain
from veritune.errors import InputError
from veritune.search import space_file
from veritune.search.space import Config, Knob, Setting, Space
from veritune.support import parsing
from veritune.targets.ascend import knobs
from veritune.targets.ascend.cce import C_TYPES, SCALAR_TYPES, Parameter
from veritune.targets.ascend.knobs import BLOCK_DIM, SourceSpace
from veritune.targets.ascend.sources.base import KernelSource
from veritune.workers.local import Workers
from veritune.workloads.kernel_file import ABSENT, KernelFile, scalars

TAKES_MASKS = "veritune: masked logits"  # a source that says so is checked with them
_TENSOR_TYPES = {"half", "bfloat16_t", "float", "int32_t", "int64_t"}  # a pointer to any other may be to any tensor


class UserKernelSource(KernelSource):
    preload = None

    @property
    def file(self) -> KernelFile:
        assert self.workload.kernel_file
        return self.workload.kernel_file

    @property
    def launch(self) -> Config:
        """The number of blocks, if it is known without a config."""
        return {BLOCK_DIM: self.file.block_dim} if self.file.block_dim else {}

    @property
    def dtypes(self) -> dict[str, str]:
        return {tensor.name: tensor.dtype for tensor in self.workload.signature.tensors}

    def domain(self, config: Config) -> Domain:
        return Domain.MASKED if any(TAKES_MASKS in text for _, text in self.file.texts) else Domain.HALF_RANGE

    def own_values(self, names: list[str]) -> dict[str, Setting | None]:
        return knobs.own_values(self.file.sources, names)

    def space(self, workers: Workers | None, file: Path | None) -> Space:
        if file is not None:
            syntax = space_file.KnobSyntax(partial(knobs.knob_name, self.file), knobs.read_value)
            facts = self.facts | {"chip_cores": self.chip.cores, BLOCK_DIM: self.launch.get(BLOCK_DIM)}
            return self.around(space_file.read(file, facts, {"chip_cores": lambda: [self.chip.cores]}, syntax=syntax))
        launch, missing = self.launch, self._why_no_launch()
        configs = [] if missing else [launch]
        blocks = [Knob(BLOCK_DIM, (launch.get(BLOCK_DIM, 1),), open=True)] if launch or missing else []
        return SourceSpace(
            blocks, defaults=configs, baselines=configs, why_no_default=missing, file=self.file, launch=launch
        )

    def around(self, space: Space) -> Space:
        """Give a space of the source's knobs its launch, and the source as it stands for a baseline."""
        launch = self.launch
        if all(knob.name != BLOCK_DIM for knob in space.knobs):
            if missing := self._why_no_launch():
                raise InputError(missing)
            space = replace(space, knobs=[*space.knobs, *(Knob(name, (value,)) for name, value in launch.items())])
        own = self.own_values([knob.name for knob in space.knobs])
        undefined: Config = {
            knob.name: False for knob in space.knobs if knob.name not in own and isinstance(knob.values[0], bool)
        }
        numbers = {name: value for name, value in own.items() if value is not None}
        as_it_stands = space.complete(undefined | numbers | launch)
        defaults = list(map(space.complete, space.defaults)) or list(filter(None, [space.adapt(as_it_stands)]))
        space = replace(space, defaults=defaults, baselines=[as_it_stands])
        return SourceSpace(**vars(space), file=self.file, launch=launch)

    def _why_no_launch(self) -> str:
        if self.launch or self.file.sources.hosts:
            return ""
        return f"{self.file.path.name} needs its number of blocks: give --block-dim, or tune with a knob {BLOCK_DIM}"

    def arguments(
        self, kernel: str, taken: list[Parameter], config: Config, narrows_ids: bool = False
    ) -> tuple[list[str], dict[str, float]]:
        """Return the name of what each parameter is given, and the numbers among those. A knob may be one."""
        dtypes, c_types = self.dtypes, C_TYPES | ({"int64": "int32_t"} if narrows_ids else {})
        arguments, numbers = [], {}
        for parameter, argument in zip(taken, self._order(kernel, taken, config), strict=True):
            if parameter.is_scalar == (argument in (*dtypes, ABSENT)):
                kind = "a number" if parameter.is_scalar else "a pointer"
                raise InputError(f"{kernel} takes {parameter.name} as {kind}, but --arg-order gives it {argument}")
            if parameter.is_scalar:
                argument = str(config.get(parameter.name, argument))
                argument, value = f"{parameter.name} = {argument}", self._number(parameter, argument)
                numbers[argument] = value
            elif argument in dtypes and parameter.kind in _TENSOR_TYPES - {c_types[dtypes[argument]]}:
                raise InputError(
                    f"{kernel} takes {argument} as {parameter.kind}, but it is {dtypes[argument]} in this workload"
                )
            arguments.append(argument)
        return arguments, numbers

    def _order(self, kernel: str, taken: list[Parameter], config: Config) -> list[str]:
        """What each parameter is given. Unless --arg-order places the numbers too, they go by their own names."""
        tensors, known = list(self.dtypes), scalars(self.workload)
        order = list(self.file.order or tensors)
        has_numbers = not set(order) <= {*tensors, ABSENT}
        wanted = [each for each in taken if has_numbers or not each.is_scalar]
        if len(wanted) != len(order):
            count = f"{len(wanted)} {'arguments' if len(wanted) == len(taken) else 'pointers'}"
            raise InputError(
                f"{kernel} takes {count}, but {self.workload.op.name} has {len(order)}: {', '.join(order)}"
            )
        by_key = {parsing.key(name): name for name in (*known, *config)}
        for place, parameter in enumerate(taken):
            if parameter.is_scalar and not has_numbers:
                if parsing.key(parameter.name) not in by_key:
                    raise InputError(
                        f"{kernel} takes the number {parameter.name}, which is none of {', '.join(known)}: put one of "
                        "those, or a number, in its place in --arg-order"
                    )
                argument = by_key[parsing.key(parameter.name)]
                order.insert(place, str(config.get(argument, argument)))
        return order

    def _number(self, parameter: Parameter, argument: str) -> float:
        known = scalars(self.workload) | {"True": 1, "False": 0}
        value, dtype = known[argument] if argument in known else float(argument), np.dtype(SCALAR_TYPES[parameter.kind])
        if dtype.kind == "f":
            limit = float(np.finfo(dtype).max)
            return parsing.number(value, parameter.name, -limit, limit)
        lowest, highest = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
        return parsing.integer(value, f"{parameter.kind} {parameter.name}", lowest, highest)
