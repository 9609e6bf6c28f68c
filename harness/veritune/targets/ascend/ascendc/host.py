"""Compile a project's op_host/ against our stand-ins for CANN's headers, and run its definition and its tiling."""

import ast
import os
import re
import signal
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from veritune.support import native
from veritune.targets.ascend import preprocessor
from veritune.targets.ascend.ascendc.errors import compile_error, lacking
from veritune.targets.ascend.cce import C_TYPES
from veritune.targets.ascend.chips.chip import Chip
from veritune.targets.ascend.sim.source import compile_with_prelude
from veritune.workers.job import CandidateError
from veritune.workloads.op import Tensor
from veritune.workloads.source_files import SourceFiles

# CANN's number for each type.
TYPE_NUMBERS = {"float32": 0, "float16": 1, "bfloat16": 27, "bool": 12, "int8": 2, "int16": 6, "int32": 3, "int64": 9}
TYPE_NUMBERS |= {"uint8": 4, "uint16": 7, "uint32": 8, "uint64": 10}
DTYPES_BY_NUMBER = {number: dtype for dtype, number in TYPE_NUMBERS.items()}
_HEADERS = Path(__file__).with_name("host")
_FLAGS = ["-std=c++17", "-O0", "-w", "-fmax-errors=1", f"-I{_HEADERS}"]
_STANDARD_HEADER = re.compile(r"<(?!securec)[\w.]+>")
_ASK = "import ctypes, sys; ctypes.CDLL(sys.argv[1], ctypes.RTLD_GLOBAL).vt_answer(*map(str.encode, sys.argv[2:]))"
_SECONDS = 20
_RESERVED_UB_BYTES = 256  # CANN tells a tiling of this much less than the chip has
_SYSTEM_WORKSPACE_BYTES = 16 * 2**20


class TensorDef(NamedTuple):
    """An input or output of an OpDef. If `is_paired`, its types go with those at the same place in the others'."""

    name: str
    is_optional: bool
    is_list: bool
    types: list[int]
    is_paired: bool
    initial: float | None


class AttributeDef(NamedTuple):
    name: str
    kind: str
    default: str | list[float] | None


@dataclass(frozen=True)
class OpDefinition:
    name: str
    chips: list[str]
    inputs: list[TensorDef]
    outputs: list[TensorDef]
    attributes: list[AttributeDef]


@dataclass(frozen=True)
class HostTiling:
    """What a tiling function decided. `workspace_bytes` are those that the kernel may use."""

    block_dim: int
    key: int
    workspace_bytes: int
    data: bytes
    output_bytes: list[int]
    values: dict[str, int | float]  # of the fields
    declarations: str  # the tiling's structs, for the kernel
    template_arguments: list[str]  # empty if the key is none that the project declares


class Host:
    """`prologue` goes before each of the host's sources."""

    def __init__(self, sources: SourceFiles, prologue: str = "") -> None:
        self._sources, self._library = sources, _compile(sources, prologue)

    def definitions(self) -> list[OpDefinition]:
        return [
            OpDefinition(
                name,
                chips,
                [TensorDef(*each) for each in inputs],
                [TensorDef(*each) for each in outputs],
                [AttributeDef(*each) for each in attributes],
            )
            for name, chips, inputs, outputs, attributes in self._ask()
        ]

    def tile(
        self,
        op: str,
        chip: Chip,
        inputs: Sequence[Tensor | None],
        outputs: Sequence[Tensor],
        attributes: Sequence[bytes],
        infers_shapes: bool,
    ) -> HostTiling:
        """With `infers_shapes`, the project's InferShape gives the outputs' shapes."""
        memories = int(chip.constants["ub_bytes"]) - _RESERVED_UB_BYTES, int(chip.constants["l2_mib"] * 2**20)
        words = [chip.cores, *memories]
        for tensors in (inputs, outputs):
            words.append(len(tensors))
            for tensor in tensors:
                shape = (tensor.shape or (1,)) if tensor else ()
                words += [1, TYPE_NUMBERS[tensor.dtype], len(shape), *shape] if tensor else [0, 0, 0]
        words += [len(attributes), *(word for value in attributes for word in (len(value), *value)), int(infers_shapes)]
        blocks, key, workspace, data, sizes, values, fields, structs, parts = self._ask(op, words)
        registered = dict(structs).get(f"{op}_{key}") or dict(structs).get(op)
        template = [C_TYPES[DTYPES_BY_NUMBER[code]] if kind == "type" else str(code) for kind, code in parts]
        return HostTiling(
            blocks,
            key,
            max(0, workspace - _SYSTEM_WORKSPACE_BYTES),
            bytes(data),
            sizes,
            dict(values),
            _plain_structs(fields) + (f"using vt_tiling_type = {registered};\n" if registered else ""),
            [] if "None" in template else template or [str(key)],
        )

    def _ask(self, op: str = "", question: Sequence[int] = ()) -> Any:
        """A process of its own runs the user's code, which may crash or never end."""
        runner = native.cached_library("tiling-runner", sorted(_HEADERS.iterdir()), ["-O0"])
        # The library stays in memory, since the temporary folder may be mounted noexec.
        with tempfile.TemporaryDirectory() as folder, os.fdopen(os.memfd_create("host"), "wb", 0) as library:
            library.write(self._library)
            command = [sys.executable, "-ISc", _ASK, str(runner), f"/proc/self/fd/{library.fileno()}", "answer", op]
            try:
                done = subprocess.run(
                    command,
                    input=" ".join(map(str, question)).encode(),
                    cwd=folder,
                    capture_output=True,
                    timeout=_SECONDS,
                    pass_fds=[library.fileno()],
                )
            except subprocess.TimeoutExpired:
                raise CandidateError(f"the tiling fails: it has not ended after {_SECONDS} seconds") from None
            if done.returncode == 0:
                return ast.literal_eval(Path(folder, "answer").read_text(errors="replace"))[0]
        said = preprocessor.with_own_names(self._sources, done.stderr.decode(errors="replace")).strip()
        if lack := re.search(r"lacks: (.*)|(undefined symbol: \w+)", said):
            raise lacking(f"the project's host cannot be run: {lack[1] or lack[2]}")
        killed = [f"it was killed by {signal.Signals(-done.returncode).name}"] if done.returncode < 0 else []
        raise CandidateError(f"the tiling fails: {'; '.join(said.splitlines()[:4] + killed)}")


def _compile(sources: SourceFiles, prologue: str) -> bytes:
    files = preprocessor.laid_out(sources, *sources.hosts, keeps=lambda line: bool(_STANDARD_HEADER.search(line)))
    # CANN has a macro like OP_LOGE for each kind of complaint.
    for macro in sorted(set(re.findall(r"\bOP_LOGE_\w+(?=\s*\()", "".join(sources.texts.values())))):
        prologue += f"#define {macro} VT_LOG_WORDS\n"
    units = {
        f"unit_{number}.cc": f'{prologue}#include "{preprocessor.scratch_name(sources, name)}"\n'
        for number, name in enumerate(sources.hosts)
    }
    library = compile_with_prelude('#include "host.h"\n', _FLAGS, units, ["-Wl,-z,lazy"], files)
    if isinstance(library, str):
        place, cause = preprocessor.first_error(library)
        raise compile_error(preprocessor.with_own_names(sources, place), cause, library)
    return library


def _plain_structs(fields: list[tuple[str, str, str, int]]) -> str:
    members: dict[str, str] = {}
    for owner, kind, name, count in fields:
        member = f"{kind.removeprefix('optiling::')} {name}{f'[{count}]' if count else ''}; "
        members[owner] = members.pop(owner, "") + member  # so that a struct comes after those that it holds
    return "".join(f"struct {owner} {{ {text}}};\n" for owner, text in members.items())
