"""Package a CPU kernel as a shared library with a C header and an example."""

from pathlib import Path

import jinja2

from veritune.errors import ToolchainError
from veritune.lang.operations import Extent
from veritune.search.space import Config
from veritune.support import native
from veritune.targets.base import Built
from veritune.targets.cpu.launcher import DRIVER, DRIVER_FLAGS, ENTRY, plan_fields
from veritune.workloads.workload import Workload

_C_TYPES = {"float32": "float", "float16": "uint16_t", "bfloat16": "uint16_t", "int32": "int32_t", "int64": "int64_t"}
_AXES = {
    Extent.FULL: "(rows, {classes})",
    Extent.ROWS: "(rows,)",
    Extent.CLASSES: "({classes},)",
    Extent.SCALAR: "()",
    None: "",
}


def files(workload: Workload, config: Config, built: Built, device: str) -> dict[str, str | bytes]:
    name = workload.op.symbol
    signature = workload.signature
    numbers, row_bytes = plan_fields(workload, config, built)
    arrays = [
        {
            "name": f"{tensor.name}_array",
            "dtype": tensor.dtype,
            "c_type": ("const " if tensor in signature.inputs else "") + _C_TYPES[tensor.dtype],
            "shape": _AXES[tensor.extent].format(classes=workload.classes),
            "has_rows": "rows" in _AXES[tensor.extent],
            "is_input": tensor in signature.inputs,
        }
        for tensor in signature.tensors
    ]
    templates = jinja2.Environment(loader=jinja2.FileSystemLoader(Path(__file__).parent), keep_trailing_newline=True)
    parts = templates.get_template("export.j2").make_module(
        {"name": name, "workload": workload, "device": device, "arrays": arrays, "entry": ENTRY}
        | {"numbers": numbers, "row_bytes": row_bytes, "threads": config["threads"]}
        | {"has_bfloat16": any(tensor.dtype == "bfloat16" for tensor in signature.tensors)}
    )
    header, wrapper, example = (str(getattr(parts, part)()) for part in ("header", "wrapper", "example"))
    inputs: dict[str, str | bytes] = {
        "kernel.o": built.binaries[1],
        "driver.cc": DRIVER.read_text(),
        "main.cc": wrapper,
    }
    library = native.compile_shared(inputs | {"kernel.h": header}, ["-std=c++17", "main.cc", "kernel.o", *DRIVER_FLAGS])
    if isinstance(library, str):
        raise ToolchainError(f"cannot link the exported library:\n{library[:800]}")
    return {f"lib{name}.so": library, f"{name}.h": header, "example.py": example}
