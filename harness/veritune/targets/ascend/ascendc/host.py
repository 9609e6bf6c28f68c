"""Compile a project's op_host/ against our stand-ins for CANN's headers, and run its definition and its tiling."""

import json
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

import numpy as np

from veritune.support import native
from veritune.support.disk_cache import CacheEntry
from veritune.support.files import digest, source_digest
from veritune.targets.ascend import preprocessor
from veritune.targets.ascend.ascendc.errors import compile_error, lacking
from veritune.targets.ascend.chips.chip import Chip
from veritune.targets.ascend.sim.source import precompile
from veritune.workers.job import CandidateError
from veritune.workloads.op import Tensor
from veritune.workloads.source_files import SourceFiles

# The name of each type, and its name in a kernel, by CANN's number for it.
DATA_TYPES = {
    **{0: ("float32", "float"), 1: ("float16", "half"), 27: ("bfloat16", "bfloat16_t"), 12: ("bool", "bool")},
    **{2: ("int8", "int8_t"), 6: ("int16", "int16_t"), 3: ("int32", "int32_t"), 9: ("int64", "int64_t")},
    **{4: ("uint8", "uint8_t"), 7: ("uint16", "uint16_t"), 8: ("uint32", "uint32_t"), 10: ("uint64", "uint64_t")},
}
TYPE_NUMBERS = {dtype: number for number, (dtype, _) in DATA_TYPES.items()}
_HEADERS = Path(__file__).with_name("host")
_FLAGS = ["-std=c++17", "-O0", "-w", "-fmax-errors=1", f"-I{_HEADERS}"]
_STANDARD_HEADER = re.compile(r"<(?!securec)[\w.]+>")
_ASK = "import ctypes, sys; ctypes.CDLL(sys.argv[1], ctypes.RTLD_GLOBAL).vt_answer(*map(str.encode, sys.argv[2:]))"
_SECONDS = 20
_RESERVED_UB_BYTES = 256  # CANN tells a tiling of this much less than the chip has
_SYSTEM_WORKSPACE_BYTES = 16 * 2**20
_ITEM_TYPES = {"Float": "float32", "Int": "int64", "Bool": "bool", "ListInt": "int64", "ListFloat": "float32"}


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
    default: str | None

    def encoded(self, value: str) -> bytes:
        """Return the value as RuntimeAttrs holds it. A list starts with its length."""
        if self.kind not in _ITEM_TYPES:
            return value.encode()
        items = np.array([json.loads(word.lower()) for word in value.split()], _ITEM_TYPES[self.kind])
        return (np.uint64(len(items)).tobytes() if self.kind.startswith("List") else b"") + items.tobytes()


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
            for name, chips, inputs, outputs, attributes in self._ask("describe")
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
        words: list[object] = ["tile", op, chip.cores, *memories]
        for tensors in (inputs, outputs):
            words.append(len(tensors))
            for tensor in tensors:
                shape = (tensor.shape or (1,)) if tensor else ()
                words += [1, TYPE_NUMBERS[tensor.dtype], len(shape), *shape] if tensor else [0, 0, 0]
        words += [len(attributes), *(word for value in attributes for word in (len(value), *value)), int(infers_shapes)]
        blocks, key, workspace, data, sizes, values, fields, structs, parts = self._ask(*words)
        registered = dict(structs).get(f"{op}_{key}") or dict(structs).get(op)
        return HostTiling(
            blocks,
            key,
            max(0, workspace - _SYSTEM_WORKSPACE_BYTES),
            bytes(data),
            sizes,
            {name: int(text) if text.lstrip("-").isdigit() else float(text) for name, text in values},
            _plain_structs(fields) + (f"using vt_tiling_type = {registered};\n" if registered else ""),
            [] if None in parts else [_template_argument(*part) for part in parts] or [str(key)],
        )

    def _ask(self, *words: object) -> Any:
        """A process of its own runs the user's code, which may crash or never end."""
        runner = native.cached_library("tiling-runner", sorted(_HEADERS.iterdir()), ["-O0"])
        # The library stays in memory, since the temporary folder may be mounted noexec.
        with tempfile.TemporaryDirectory() as folder, os.fdopen(os.memfd_create("host"), "wb", 0) as library:
            library.write(self._library)
            command = [sys.executable, "-ISc", _ASK, str(runner), f"/proc/self/fd/{library.fileno()}", "answer.json"]
            question = " ".join(map(str, words)).encode()
            try:
                done = subprocess.run(
                    command,
                    input=question,
                    cwd=folder,
                    capture_output=True,
                    timeout=_SECONDS,
                    pass_fds=[library.fileno()],
                )
            except subprocess.TimeoutExpired:
                raise CandidateError(f"the tiling fails: it has not ended after {_SECONDS} seconds") from None
            if done.returncode == 0:
                return json.loads(Path(folder, "answer.json").read_text(errors="replace"))
        said = preprocessor.with_own_names(self._sources, done.stderr.decode(errors="replace")).strip()
        if lack := re.search(r"lacks: (.*)|(undefined symbol: \w+)", said):
            raise lacking(f"the project's host cannot be run: {lack[1] or lack[2]}")
        killed = [f"it was killed by {signal.Signals(-done.returncode).name}"] if done.returncode < 0 else []
        raise CandidateError(f"the tiling fails: {'; '.join(said.splitlines()[:4] + killed)}")


def _compile(sources: SourceFiles, prologue: str) -> bytes:
    files = preprocessor.laid_out(sources, *sources.hosts, keeps=lambda line: bool(_STANDARD_HEADER.search(line)))
    header = f"host-{digest(source_digest('targets/ascend/ascendc/host/*.h'), _FLAGS, native.compiler())}.h"
    # CANN has a macro like OP_LOGE for each kind of complaint.
    for macro in sorted(set(re.findall(r"\bOP_LOGE_\w+(?=\s*\()", "".join(sources.texts.values())))):
        prologue += f"#define {macro} VT_LOG_WORDS\n"
    units = {
        f"unit_{number}.cc": f'#include <{header}>\n{prologue}#include "{preprocessor.scratch_name(sources, name)}"\n'
        for number, name in enumerate(sources.hosts)
    }
    entry = CacheEntry("host-tilings", digest(files, units))
    if cached := entry.read():
        return bytes(cached)
    text = '#include "host.h"\n'
    folders = [f"-I{precompile(header, text, _FLAGS)}", "-I."]
    library = native.compile_shared({header: text, **files, **units}, [*_FLAGS, *folders, *units, "-Wl,-z,lazy"])
    if isinstance(library, str):
        place, cause = preprocessor.first_error(library)
        raise compile_error(preprocessor.with_own_names(sources, place), cause, library)
    entry.write(library)
    return library


def _template_argument(kind: str, number: int) -> str:
    return DATA_TYPES[number][1] if kind == "type" else str(number)


def _plain_structs(fields: list[tuple[str, str, str, int]]) -> str:
    members: dict[str, str] = {}
    for owner, kind, name, count in fields:
        member = f"{kind.removeprefix('optiling::')} {name}{f'[{count}]' if count else ''}; "
        members[owner] = members.pop(owner, "") + member  # so that a struct comes after those that it holds
    return "".join(f"struct {owner} {{ {text}}};\n" for owner, text in members.items())
