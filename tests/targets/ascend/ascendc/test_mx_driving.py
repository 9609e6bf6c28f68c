"""Huawei's own kernels, from the mx-driving package. Their tiling is only a binary, so each gets a host here."""

import shutil
import sys
from pathlib import Path

import pytest

import veritune as vt
from support import write

# `make test` installs the package there, without the older PyTorch that it asks for.
PACKAGE = Path(sys.prefix, "mx-driving/mx_driving")
KERNELS = PACKAGE / "packages/vendors/customize/op_impl/ai_core/tbe/customize_impl/dynamic"
OPS = """
import numpy as np
import veritune as vt

VALUE = vt.per_element(lambda rng, shape: 2 * rng.standard_normal(shape))
SIZE = vt.per_element(lambda rng, shape: rng.uniform(0.5, 4, shape))
PAIR = {"x": VALUE, "y": VALUE}

def slopes(x, y, z, z_grad):
    return z_grad * x / z, z_grad * y / z

hypot = vt.Op(program=lambda x, y: vt.sqrt(x * x + y * y), reference=lambda x, y: np.hypot(x, y), inputs=PAIR)
hypot_grad = vt.Op(program=slopes, reference=slopes, inputs=PAIR | {"z": SIZE, "z_grad": VALUE}, outputs=["dx", "dy"])
add_relu = vt.Op(program=lambda x, y: vt.maximum(x + y, 0), reference=lambda x, y: np.maximum(x + y, 0), inputs=PAIR)
fused_bias_leaky_relu_v2 = vt.Op(
    program=lambda x, y: 1.5 * vt.where(x + y > 0, x + y, 0.25 * (x + y)),
    reference=lambda x, y: 1.5 * np.maximum(x + y, 0.25 * (x + y)),
    inputs=PAIR,
)
"""
HOST = """
#include "register/op_def_registry.h"
BEGIN_TILING_DATA_DEF({struct})
{declarations}
END_TILING_DATA_DEF;
REGISTER_TILING_DATA_CLASS(Op, {struct})
static ge::graphStatus TilingFunc(gert::TilingContext* context) {{
  {struct} tiling;
  {settings}
  tiling.SaveToBuffer(context->GetRawTilingData()->GetData(), context->GetRawTilingData()->GetCapacity());
  context->GetRawTilingData()->SetDataSize(tiling.GetDataSize());
  return context->SetBlockDim(3);
}}
struct Op : ops::OpDef {{
  explicit Op(const char* name) : OpDef(name) {{ {tensors} AICore().SetTiling(TilingFunc); }}
}};
OP_ADD(Op);
"""
# Each shares 2,560 elements among three cores, unevenly.
HYPOT = {"formerNum": 2, "formerLength": 856, "formerTileNum": 4, "formerTileLength": 256, "formerRemainTileLength": 88}
HYPOT |= {"tailLength": 848, "tailTileNum": 4, "tailTileLength": 256, "tailRemainTileLength": 80}
LEAKY = {"singleBlock": 256, "average": 3, "remainder": 1, "usedCoreNum": 3, "totalDataLength": 2560}
LEAKY |= {"negative_slope": 0.25, "scale": 1.5}
ADD_RELU = {"core_used": 3, "core_data": 864, "available_ub_size": 1024, "copy_loop": 0, "copy_tail": 864}
ADD_RELU |= {"last_copy_loop": 0, "last_copy_tail": 832, "box_number": 2560}
PROJECTS = {
    "hypot": ("HypotTilingData", HYPOT, "x y", "z"),
    "hypot_grad": ("HypotTilingData", HYPOT, "x y z z_grad", "x_grad y_grad"),
    "fused_bias_leaky_relu_v2": ("FusedBiasLeakyReluV2TilingData", LEAKY, "x bias", "output"),
    "add_relu": ("AddReluTilingData", ADD_RELU, "x y", "x"),  # it overwrites x
}


def verify(name, **options):
    struct, fields, inputs, outputs = PROJECTS[name]
    for folder in ("op_kernel", "op_host"):
        Path("project", folder).mkdir(parents=True)
    shutil.copy(KERNELS / f"{name}.cpp", "project/op_kernel")
    for header in KERNELS.glob(f"{name}.h"):
        shutil.copy(header, "project/op_kernel")
    kinds = {int: "uint32_t", float: "float"}
    host = HOST.format(
        struct=struct,
        declarations="\n".join(f"TILING_DATA_FIELD_DEF({kinds[type(value)]}, {key});" for key, value in fields.items()),
        settings=" ".join(f"tiling.set_{key}({value});" for key, value in fields.items()),
        tensors=" ".join([*(f'Input("{x}");' for x in inputs.split()), *(f'Output("{y}");' for y in outputs.split())]),
    )
    write("project/op_host/host.cpp", host)
    workload = {"shape": (20, 128), "dtype": "float32", "target": "ascend-sim", "chip": "910B2"}
    return vt.verify(f"{write('mx.py', OPS)}:{name}", ascendc="project", **workload, **options)


@pytest.mark.parametrize("name", PROJECTS)
def test_a_kernel_that_we_did_not_write_passes_unchanged(name):
    result = verify(name)
    assert result.passed, result.outcome.trial.cause


def test_hypot_relies_on_auto_sync():
    assert verify("hypot", auto_sync=False).faults[0].startswith("hazard: op_kernel/hypot.cpp:")
