"""A user's own CCE source. Its knobs are its macros, and the blocks of its launch."""

from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from veritune.errors import InputError
from veritune.search import space_file
from veritune.search.space import Config, Knob, Space
from veritune.support import parsing
from veritune.targets.ascend import macros
from veritune.targets.ascend.cce import SCALAR_TYPES, Parameter, entry_point, parameters, sign_of_ascend_c
from veritune.targets.ascend.macros import BLOCK_DIM, MacroSpace
from veritune.targets.ascend.program import AscendPlan, Step
from veritune.targets.ascend.sources.base import KernelSource
from veritune.workers.local import Workers
from veritune.workloads.kernel_file import KernelFile, scalars

_C_TYPES = {"float16": "half", "bfloat16": "bfloat16_t", "float32": "float", "int32": "int32_t"}


class CceSource(KernelSource):
    preload = None

    def space(self, workers: Workers | None, file: Path | None) -> Space:
        """The baseline is the file as it stands."""
        cce = self._file
        if name := sign_of_ascend_c(cce.text):
            raise InputError(
                f"{cce.path} is Ascend C (it uses {name}), not CCE. --cce takes a kernel that calls the "
                "intrinsics itself, as vadd and copy_gm_to_ubuf, on __ubuf__ and __gm__ pointers"
            )
        missing = f"{cce.path.name} needs its number of blocks: give --block-dim, or tune with a knob {BLOCK_DIM}"
        if file is None:
            configs: list[Config] = [{BLOCK_DIM: cce.block_dim}] if cce.block_dim else []
            knobs = [Knob(BLOCK_DIM, (cce.block_dim or 1,), open=True)]
            return MacroSpace(knobs, defaults=configs, baselines=configs, why_no_default=missing, file=cce)

        syntax = space_file.KnobSyntax(partial(macros.knob_name, cce), macros.read_value)
        facts = self.facts | {"chip_cores": self.chip.cores, BLOCK_DIM: cce.block_dim}
        space = space_file.read(file, facts, {"chip_cores": lambda: [self.chip.cores]}, syntax=syntax)
        if all(knob.name != BLOCK_DIM for knob in space.knobs):
            if cce.block_dim is None:
                raise InputError(missing)
            space = replace(space, knobs=[*space.knobs, Knob(BLOCK_DIM, (cce.block_dim,))])
        own = macros.own_values(cce, [knob.name for knob in space.knobs])
        as_it_stands = space.complete(own | ({BLOCK_DIM: cce.block_dim} if cce.block_dim else {}))
        defaults = [space.complete(config) for config in space.defaults]
        return MacroSpace(
            space.knobs,
            space.constraints,
            facts,
            defaults or list(filter(None, [space.adapt(as_it_stands)])),
            [as_it_stands],
            space.costly,
            file=cce,
        )

    def build(self, config: Config) -> tuple[AscendPlan, dict[str, str]]:
        signature, text = self.workload.signature, macros.defined(self._file.text, config)
        dtypes = {tensor.name: tensor.dtype for tensor in signature.tensors}
        name = entry_point(text)[0]
        narrows_ids = not any(each.kind == "int64_t" and not each.is_scalar for each in parameters(text))
        c_types = _C_TYPES | {"int64": "int32_t" if narrows_ids else "int64_t"}
        arguments, numbers = [], {}
        for parameter, argument in zip(parameters(text), self._order(name, parameters(text)), strict=True):
            if parameter.is_scalar == (argument in dtypes):
                kind = "a number" if parameter.is_scalar else "a pointer"
                raise InputError(f"{name} takes {parameter.name} as {kind}, but --arg-order gives it {argument}")
            if parameter.is_scalar:
                argument, value = f"{parameter.name} = {argument}", self._number(parameter, argument)
                numbers[argument] = value
            elif parameter.kind in c_types.values() and parameter.kind != c_types.get(dtypes[argument]):
                raise InputError(
                    f"{name} takes {argument} as {parameter.kind}, but it is {dtypes[argument]} in this workload"
                )
            arguments.append(argument)
        written = [tensor.name for tensor in signature.outputs]
        step = Step(text, int(config[BLOCK_DIM]), arguments, written, scalars=numbers)
        return AscendPlan([step], narrows_ids=narrows_ids), {}

    def _order(self, kernel: str, taken: list[Parameter]) -> list[str]:
        """What each parameter is given. Unless --arg-order places the numbers too, they go by their own names."""
        tensors, known = [tensor.name for tensor in self.workload.signature.tensors], scalars(self.workload)
        order = list(self._file.order or tensors)
        has_numbers = len(order) > len(tensors)
        wanted = [each for each in taken if has_numbers or not each.is_scalar]
        if len(wanted) != len(order):
            count = f"{len(wanted)} {'arguments' if len(wanted) == len(taken) else 'pointers'}"
            raise InputError(
                f"{kernel} takes {count}, but {self.workload.op.name} has {len(order)}: {', '.join(order)}"
            )
        by_key = {parsing.key(name): name for name in known}
        for place, parameter in enumerate(taken):
            if parameter.is_scalar and not has_numbers:
                if parsing.key(parameter.name) not in by_key:
                    raise InputError(
                        f"{kernel} takes the number {parameter.name}, which is none of {', '.join(known)}: put one of "
                        "those, or a number, in its place in --arg-order"
                    )
                order.insert(place, by_key[parsing.key(parameter.name)])
        return order

    def _number(self, parameter: Parameter, argument: str) -> float:
        known = scalars(self.workload)
        value, dtype = known[argument] if argument in known else float(argument), np.dtype(SCALAR_TYPES[parameter.kind])
        if dtype.kind == "f":
            limit = float(np.finfo(dtype).max)
            return parsing.number(value, parameter.name, -limit, limit)
        lowest, highest = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
        return parsing.integer(value, f"{parameter.kind} {parameter.name}", lowest, highest)

    @property
    def _file(self) -> KernelFile:
        assert self.workload.kernel_file
        return self.workload.kernel_file
