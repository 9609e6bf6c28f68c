"""A user's Ascend C: one file, or a project whose host makes the tiling."""

import math
import re
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import numpy as np

from veritune.errors import InputError
from veritune.search.space import Config, Setting, Space
from veritune.targets.ascend import knobs
from veritune.targets.ascend.ascendc import proposal
from veritune.targets.ascend.ascendc.host import Host
from veritune.targets.ascend.ascendc.project import Project
from veritune.targets.ascend.ascendc.unit import PREDEFINED, DeviceUnit, type_macros
from veritune.targets.ascend.cce import C_TYPES, read_parameter
from veritune.targets.ascend.knobs import BLOCK_DIM
from veritune.targets.ascend.program import AscendPlan, KernelLaunch
from veritune.targets.ascend.sources.user_kernel import UserKernelSource
from veritune.workers.job import CandidateError
from veritune.workers.local import Workers
from veritune.workloads.kernel_file import ABSENT
from veritune.workloads.options import MAX_BLOCKS
from veritune.workloads.source_files import SourceFiles

_WORKSPACE, _TILING = "workspace", "tiling"
_LEAST_SCRATCH_BYTES = 2**16  # for a single file, which cannot say how much it needs


@dataclass
class _Call:
    """Gathers what a kernel is called with. It becomes the parameters of a function that makes the call."""

    kinds: dict[str, str] = field(default_factory=dict)  # the C++ type of each buffer and number, by its name
    scratch_bytes: dict[str, int] = field(default_factory=dict)
    numbers: dict[str, float] = field(default_factory=dict)
    constants: dict[str, bytes] = field(default_factory=dict)
    initial: dict[str, float | str] = field(default_factory=dict)

    def take(self, name: str, kind: str = "GM_ADDR") -> str:
        self.kinds[name] = kind
        return f"vt_{list(self.kinds).index(name)}"

    def scratch(self, name: str, size: int) -> str:
        self.scratch_bytes[name] = size
        return self.take(name)


class AscendCSource(UserKernelSource):
    @cached_property
    def launch(self) -> Config:
        """A project's tiling decides, and a single file may have a launch of its own."""
        if self.file.block_dim or self.file.sources.hosts or "<<<" not in knobs.code_of(self.file.sources):
            return super().launch
        blocks = self._as_it_stands.launch_blocks()
        return {BLOCK_DIM: blocks} if blocks else {}

    def own_values(self, names: list[str]) -> dict[str, Setting | None]:
        sources = self.file.sources
        own = knobs.own_values(sources, names, self._predefined)
        if not sources.hosts:
            return own | self.launch
        fields = [name for name in names if name != BLOCK_DIM and knobs.is_field(sources, name)]
        try:
            tiling = Project(self.workload, self.file, Host(knobs.noting_fields(sources, fields))).tile(self.chip)
        except CandidateError as error:
            raise InputError(str(error)) from None
        return own | {name: tiling.values.get(name) for name in fields} | {BLOCK_DIM: tiling.block_dim} | self.launch

    def space(self, workers: Workers | None, file: Path | None) -> Space:
        if not self.chip.has("set_mask_count"):
            raise InputError(f"Ascend C runs on the A2 and A3, not the {self.chip.name}: give a chip, as --chip 910B2")
        if file is not None or workers is None:
            return super().space(workers, file)
        proposed = proposal.propose(self.file.sources, self.chip, self.own_values)
        if not proposed:
            raise InputError(f"no constant of {self.file.path.name} sizes a buffer, so give its knobs with --space")
        listed = "".join(f"\n  {knob.name}: {list(knob.values)}" for knob in proposed)
        return self.around(Space(proposed, proposal=f"no --space was given, so this one is searched:\nknobs:{listed}"))

    def build(self, config: Config) -> tuple[AscendPlan, dict[str, str]]:
        prologue, sources = self._with(config)
        return self._project(sources, prologue) if sources.hosts else (self._single_file(sources, prologue, config), {})

    def export(self, config: Config, plan: AscendPlan) -> dict[str, str | bytes]:
        """The user's files with the config's values, and the build files beside them."""
        prologue, sources = self._with(config)
        units, path = (sources.kernel, *sources.hosts), self.file.path
        texts = {name: prologue * (name in units) + text for name, text in sources.texts.items()}
        project = Path(sources.kernel).parent.parent
        others = [file for pattern in ("CMake*", "*.sh", "op_*/**/*") for file in path.glob(pattern) if file.is_file()]
        copies = {(project / file.relative_to(path)).as_posix(): file.read_bytes() for file in sorted(others)}
        return {**copies, **{name: text.encode(errors="surrogateescape") for name, text in texts.items()}}

    def line_sources(self, config: Config, plan: AscendPlan) -> list[list[str]]:
        listing = plan.steps[0].listing
        assert listing
        return [[f"{listing.place(line)}: {listing.statement(line)}" for line in range(1, len(listing.origins) + 1)]]

    @cached_property
    def _predefined(self) -> str:
        return PREDEFINED + self._type_macros({})

    def _type_macros(self, of_parameters: dict[str, str]) -> str:
        """A single file gets DTYPE_X for each tensor too, as its build would give by -D, unless it has its own."""
        own = re.findall(r"\b(?:using|typename|typedef\s+\w+)\s+DTYPE_(\w+)", knobs.code_of(self.file.sources))
        dtypes = self.dtypes | of_parameters
        return type_macros({name: dtype for name, dtype in dtypes.items() if name.upper() not in own})

    @cached_property
    def _as_it_stands(self) -> DeviceUnit:
        try:
            return DeviceUnit(self.file.sources, self._type_macros({}))
        except CandidateError as error:
            raise InputError(str(error)) from None

    def _with(self, config: Config) -> tuple[str, SourceFiles]:
        """A knob that is named as a number that the kernel takes is given to it, and edits nothing."""
        taken = []
        if not self.file.sources.hosts and config.keys() - {BLOCK_DIM}:
            unit = self._as_it_stands
            taken = [each.name for own in unit.kernel.parameters for each in unit.fields(own)]
        edits = {name: value for name, value in config.items() if name not in taken}
        return knobs.applied(self.file.sources, edits, self._predefined)

    def _single_file(self, sources: SourceFiles, prologue: str, config: Config) -> AscendPlan:
        unit = DeviceUnit(sources, self._type_macros({}) + prologue)
        kernel, groups = unit.kernel, list(map(unit.fields, unit.kernel.parameters))
        taken = [each for group in groups for each in group if each.is_scalar or each.name.lower() != _WORKSPACE]
        names, numbers = self.arguments(kernel.name, taken, config)
        given = dict(zip(taken, names, strict=True))
        dtypes = {each.name: self.dtypes[name] for each, name in given.items() if name in self.dtypes}
        unit = DeviceUnit(sources, self._type_macros(dtypes) + prologue)

        template = unit.launch_template()
        for place, declared in enumerate(kernel.template):
            if re.match(r"(typename|class)\b", declared) and place <= len(template):
                template[place : place + 1] = [C_TYPES[self.workload.dtype]]
        call, arguments = _Call(numbers=numbers), []
        scratch_bytes = max(_LEAST_SCRATCH_BYTES, 4 * math.prod(self.workload.shape))
        for whole, group in zip(map(read_parameter, kernel.parameters), groups, strict=True):
            if group != [whole]:
                arguments.append(f"{{{', '.join(call.take(given[each], each.kind) for each in group)}}}")
            elif given.get(whole, ABSENT) == ABSENT:
                arguments.append(call.scratch(whole.name, scratch_bytes))
            else:
                arguments.append(call.take(given[whole], whole.kind if whole.is_scalar else "GM_ADDR"))
        return self._plan(unit, template, call, arguments, int(config[BLOCK_DIM]))

    def _project(self, sources: SourceFiles, prologue: str) -> tuple[AscendPlan, dict[str, str]]:
        project = Project(self.workload, self.file, Host(sources, prologue))
        op, tiling, call = project.definition, project.tile(self.chip), _Call()
        if not 0 < tiling.block_dim <= MAX_BLOCKS:
            raise CandidateError(f"the tiling fails: it asks for {tiling.block_dim} blocks by SetBlockDim")
        unit = DeviceUnit(sources, type_macros(project.dtypes) + prologue, tiling)
        inputs = {own.name: tensor and tensor.name for own, tensor in zip(op.inputs, project.given, strict=False)}
        outputs = []
        for own, tensor, size in zip(op.outputs, project.given[len(inputs) :], tiling.output_bytes, strict=True):
            outputs.append(call.take(tensor.name) if tensor else call.scratch(f"unchecked {own.name}", size))
            if tensor and (overwritten := inputs.get(own.name)):  # an output that has an input's name is that input
                call.initial[tensor.name], inputs[own.name] = overwritten, tensor.name
            elif tensor and own.initial is not None:
                call.initial[tensor.name] = own.initial
        arguments = [*(call.take(name) if name else "nullptr" for name in inputs.values()), *outputs]
        workspace, data = (f"CANN's {name}" if name in self.dtypes else name for name in (_WORKSPACE, _TILING))
        kernel, mentions = unit.kernel, re.findall(r"\w+", unit.code).count
        if any(mentions(read_parameter(last).name) > 1 for last in kernel.parameters[-1:]):  # it reads its tiling
            call.constants[data] = tiling.data
        arguments += [call.scratch(workspace, tiling.workspace_bytes), call.take(data) if call.constants else "nullptr"]
        if len(kernel.parameters) != len(arguments):
            wanted = f"{len(arguments) - 2} tensors, the workspace and the tiling"
            raise InputError(f"{kernel.name} takes {len(kernel.parameters)} arguments, but its OpDef gives it {wanted}")
        if kernel.template and not tiling.template_arguments:
            raise CandidateError(f"the tiling fails: ASCENDC_TPL_ARGS_DECL does not list its key, {tiling.key}")
        facts = {**project.attributes, "tiling key": tiling.key, _WORKSPACE: tiling.workspace_bytes, **tiling.values}
        told = "\n".join(f"{name} = {' '.join(map(str, np.ravel(value)))}" for name, value in facts.items())
        plan = self._plan(unit, tiling.template_arguments, call, arguments, tiling.block_dim)
        return plan, {"attributes and tiling": told}

    def _plan(
        self, unit: DeviceUnit, template: list[str], call: _Call, arguments: list[str], blocks: int
    ) -> AscendPlan:
        text, listing = unit.launching(call.kinds.values(), template, arguments)
        step = KernelLaunch(
            text,
            blocks,
            list(call.kinds),
            [*(tensor.name for tensor in self.workload.signature.outputs), *call.scratch_bytes],
            scalars=call.numbers,
            listing=listing,
            auto_sync=self.file.auto_sync,
            has_tiling=bool(call.constants),
            preset=[*call.scratch_bytes, *call.initial],
        )
        extra = {name: max(1, math.ceil(size / 4)) for name, size in call.scratch_bytes.items()}  # in float32 elements
        return AscendPlan([step], extra, narrows_ids=False, constants=call.constants, initial=call.initial)
