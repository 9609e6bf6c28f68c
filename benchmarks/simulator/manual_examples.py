"""Run the worked examples of Huawei's Ascend C manual on the simulator, and count the outputs that match exactly.

The examples' numbers are read from a checkout of github.com/cannmirror/asc-devkit (0da921b). The kernels are ours.
"""

import argparse
import re
import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from benchmarks.common import table_header, table_row
from veritune.targets.ascend.chips.chip import find
from veritune.targets.ascend.chips.dialect import adapt
from veritune.targets.ascend.program import KernelLaunch
from veritune.targets.ascend.sim import simulator

PAGES = "docs/zh/api/SIMD-API/基础API/Memory矢量计算"
CHIP = find("910B2")
C_TYPES = {"f2": "half", "f4": "float", "u1": "uint8_t"}
TWO_SOURCES, ONE_SOURCE = "1, 1, 1, 8, 8, 8", "1, 1, 8, 8"
LISTS = """uint64_t at[32];
for (int i = 0; i < 16; ++i) { at[i] = (uint64_t)o + 32 * i; at[16 + i] = (uint64_t)a + 32 * i; }
for (int i = 0; i < 4; ++i) set_va_reg_sb((ub_addr8_t)i, at + 8 * i)"""


@dataclass(frozen=True)
class Case:
    """The `number`th example of a page. Its arrays have these `dtypes`, and `steps` take a, b and c to o, the last."""

    page: str
    number: int
    what: str
    dtypes: str
    steps: list[str]


CASES = [
    Case("FusedMulAdd", 0, "vmadd", "f2 f2 f2 f2", [f"vmadd(c, a, b, 2, {TWO_SOURCES})", "o = c"]),
    Case("MulAddRelu", 0, "vmaddrelu", "f2 f2 f2 f2", [f"vmaddrelu(c, a, b, 2, {TWO_SOURCES})", "o = c"]),
    Case("Transpose", 0, "vtranspose", "f2 f2", ["vtranspose(o, a)"]),
    Case("TransDataTo5HD", 1, "scatter, 16 bits", "f2 f2", [LISTS, "scatter_vnchwconv_b16(VA0, VA2, 1, 0, 0)"]),
    Case("TransDataTo5HD", 2, "scatter, 32 bits", "f4 f4", [LISTS, "scatter_vnchwconv_b32(VA0, VA2, 1, 0, 0)"]),
    Case("Compares", 0, "vcmpvs", "f4 f4 u1", [f"vcmpvs_lt(o, a, b[0], 4, {ONE_SOURCE})"]),
    Case("Select", 2, "vsel, mode 0", "f4 f4 u1 f4", ["set_cmpmask(c)", f"vsel(o, a, b, 4, {TWO_SOURCES})"]),
    Case(
        "Select",
        1,
        "vsel, mode 1",
        "f4 u1 f4",
        [f"vector_dup(o, 0.f, 1, {ONE_SOURCE})", "set_cmpmask(o)", f"vsel(o, a, b, 4, {TWO_SOURCES}, 1)"],
    ),
    Case(
        "Select",
        0,
        "vsel, mode 2",
        "f4 f4 u1 f4",
        [
            f"vector_dup((__ubuf__ uint32_t*)o, (uint64_t)c, 1, {ONE_SOURCE})",
            "set_cmpmask(o)",
            f"vsel(o, a, b, 4, {TWO_SOURCES}, 2)",
        ],
    ),
]


def arrays_of(case: Case, pages: Path) -> list[np.ndarray]:
    """An example lists its inputs, each under the words for "input data", and then its "output data"."""
    text = next(pages.rglob(f"{case.page}.md")).read_text(encoding="utf-8")
    examples = [block for block in text.split("```")[1::2] if "输出数据" in block]
    lists = re.split(r"输[入出]数据[^\n\[]*", examples[case.number])[1:]
    numbers = [np.array(re.findall(r"-?\d+\.?\d*(?:e[-+]\d+)?", part), float) for part in lists]
    return [array.astype(dtype) for array, dtype in zip(numbers, case.dtypes.split(), strict=True)]


def run(case: Case, inputs: list[np.ndarray], output: np.ndarray) -> list[str]:
    """Fill `output`, and return the faults."""
    names, types = [*"abc"[: len(inputs)], "o"], [C_TYPES[dtype] for dtype in case.dtypes.split()]
    typed = list(zip(names, types, strict=True))
    steps = [
        *(f"__ubuf__ {kind}* {name} = (__ubuf__ {kind}*)({4096 * i})" for i, (name, kind) in enumerate(typed)),
        *(f"copy_gm_to_ubuf({n}, gm_{n}, 0, 1, {x.nbytes // 32}, 0, 0)" for n, x in zip(names, inputs, strict=False)),
        *case.steps,
        f"copy_ubuf_to_gm(gm_o, o, 0, 1, {output.nbytes // 32}, 0, 0)",
    ]
    parameters = ", ".join(f"__gm__ {kind}* gm_{name}" for name, kind in typed)
    body = "".join(f"{step}; pipe_barrier(PIPE_ALL);\n" for step in steps)
    cce = adapt(f'extern "C" __global__ void example({parameters}) {{\n{body}}}', CHIP.arch)
    arrays = dict(zip(names, [*inputs, output], strict=True))
    report = simulator.run(KernelLaunch(cce, 1, names, ["o"]), CHIP, arrays)
    return [fault.text for fault in report.faults]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkout", type=Path)
    pages = parser.parse_args().checkout / PAGES
    if not pages.is_dir():
        parser.error(f"there is no {pages}: give the root of a checkout of asc-devkit")
    table_header("Page", "Instruction", "Outputs that match")
    failed = False
    for case in CASES:
        *inputs, expected = arrays_of(case, pages)
        output = np.zeros_like(expected)
        faults = run(case, inputs, output)
        table_row(case.page, case.what, "; ".join([f"{np.sum(output == expected)} of {expected.size}", *faults]))
        failed |= bool(faults) or not np.array_equal(output, expected)
    return failed


if __name__ == "__main__":
    sys.exit(main())
