"""Package a CPU kernel as a shared library with a C header and an example."""

from pathlib import Path
from typing import Any

import jinja2

from veritune.checking.rows import has_rows
from veritune.errors import ToolchainError
from veritune.lang.operations import Extent
from veritune.search.space import Config
from veritune.support import native
from veritune.targets.base import Built
from veritune.targets.cpu.launcher import DRIVER, DRIVER_FLAGS, ENTRY, plan_numbers
from veritune.workloads.workload import Workload

_C_TYPES = {"float32": "float", "float16": "uint16_t", "bfloat16": "uint16_t", "int32": "int32_t", "int64": "int64_t"}
_AXES = {Extent.FULL: "(rows, {})", Extent.ROWS: "(rows,)", Extent.CLASSES: "({},)", Extent.SCALAR: "()"}


def files(workload: Workload, config: Config, built: Built, device: str, extra: str = "") -> dict[str, str | bytes]:
    """`extra` is more C++ to compile into the library, after its function."""
    name, signature = workload.op.symbol, workload.signature
    arrays = [
        {
            "name": f"{tensor.name}_array",
            "dtype": tensor.dtype,
            "c_type": ("const " if tensor in signature.inputs else "") + _C_TYPES[tensor.dtype],
            "shape": _AXES[tensor.extent or Extent.SCALAR].format(workload.classes),
            "has_rows": has_rows(tensor),
            "is_input": tensor in signature.inputs,
        }
        for tensor in signature.tensors
    ]
    template = jinja2.Template(Path(__file__).with_suffix(".j2").read_text(encoding="utf-8"))
    parts: Any = template.make_module({"name": name, "workload": workload, "device": device, "arrays": arrays})
    header = parts.header()
    wrapper = parts.wrapper(ENTRY, plan_numbers(workload, config, built.plan), config["threads"])
    driver = native.cached_library("driver-object", [DRIVER], [*DRIVER_FLAGS, "-c"]).read_bytes()
    sources = {"main.cc": wrapper + extra, "kernel.h": header, "kernel.o": built.binaries[1], "driver.o": driver}
    # Every export has a kernel of the same name. Bound to its own, a library can be linked beside another.
    library = native.compile_shared(sources, ["main.cc", "kernel.o", "driver.o", *DRIVER_FLAGS, "-Wl,-Bsymbolic"])
    if isinstance(library, str):
        raise ToolchainError(f"cannot link the exported library:\n{library[:800]}")
    return {f"lib{name}.so": library, f"{name}.h": header, "example.py": parts.example()}
