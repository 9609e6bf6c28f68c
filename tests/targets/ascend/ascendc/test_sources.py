"""Ascend C as users bring it: its forms, its tuning, and what is refused."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import veritune as vt
from support import ROOT, cli_json, veritune_cli, write
from veritune.targets.ascend import knobs
from veritune.targets.ascend.ascendc.host import Host
from veritune.targets.ascend.ascendc.project import Project
from veritune.targets.ascend.chips.chip import find
from veritune.workers.local import Workers
from veritune.workloads.source_files import read_ascendc
from veritune.workloads.workload import Workload

SMALL = {"shape": (40, 200), "dtype": "float32", "target": "ascend-sim", "chip": "910B2"}
FLAGS = ["--shape", "40,200", "--dtype", "float32", "--target", "ascend-sim", "--chip", "910B2"]
HINGE = ["ops.py:hinge", "--ascendc", "hinge.cpp", *FLAGS]
SUM = ["ops.py:squared_error_sum", "--ascendc", "squared_error_sum", *FLAGS]
SUM_HOST, SUM_KERNEL = (f"squared_error_sum/op_{side}/squared_error_sum.cpp" for side in ("host", "kernel"))
ASC_HOST = """
#include <vector>
#include "acl/acl.h"
std::vector<float> Expected(const std::vector<float>& x) { return x; }
int32_t main() {
    uint32_t blocks = 2 * 2;
    aclrtStream stream = nullptr;
    if (aclInit(nullptr) == 0) { hinge<half><<<blocks, nullptr, stream>>>(x, y, z, {8000, 1.0f}); }
}
"""


@pytest.fixture(autouse=True)
def cases(empty_folder):
    shutil.copytree(ROOT / "tests/data/ascendc", ".", dirs_exist_ok=True)


def edit(name, old, new):
    text = Path(name).read_text()
    assert old in text
    write(name, text.replace(old, new))


def test_a_first_tune_needs_no_space_and_its_winner_is_exported_loaded_and_held_by_the_nightly():
    tuned = veritune_cli("tune", *HINGE, "--block-dim", 2, "--trials", 4, "--json")
    assert "TILE_LENGTH: [256, 32," in tuned.stderr and "BUFFER_NUM: [1, 2]" in tuned.stderr
    result = json.loads(tuned.stdout)
    assert result["baseline_config"] == {"BUFFER_NUM": 1, "TILE_LENGTH": 256, "block_dim": 2}
    assert result["config"] != result["baseline_config"]

    veritune_cli("export", *HINGE)
    wanted = Path("hinge.cpp").read_text().replace("H = 256", f"H = {result['config']['TILE_LENGTH']}")
    assert Path("export/hinge.cpp").read_text() == wanted.replace("M = 1", f"M = {result['config']['BUFFER_NUM']}")
    ones = np.ones((40, 200), np.float32)
    assert (vt.load("ops.py:hinge", ascendc="hinge.cpp", **SMALL)(ones, -ones) == 2).all()

    case = SMALL | {"op": "ops.py:hinge", "ascendc": "hinge.cpp"}
    write("list.yaml", json.dumps({"cases": [case, case | {"auto_sync": False, "block_dim": 2}]}))
    assert cli_json("nightly", "list.yaml")["cases"][0]["stored_time_us"] == result["time_us"]
    edit("hinge.cpp", "HandOver(lossQue, out);", "")
    assert "hazard: hinge.cpp:53" in veritune_cli("nightly", "list.yaml", status=1).stdout


def test_a_field_of_the_tiling_is_a_knob_and_the_export_is_a_project():
    write("space.yaml", "knobs: {tileLength: [256], block_dim: [32]}")
    write("squared_error_sum/CMakeLists.txt", "# the user's")
    result = cli_json("tune", *SUM, "--space", "space.yaml")
    assert result["baseline_config"] == {"tileLength": 2048, "block_dim": 4}
    veritune_cli("export", *SUM, "--config", '{"tileLength": 256, "block_dim": 32}')
    wanted = Path(SUM_HOST).read_text().replace("= 2048", "= 256").replace("tiles < cores ? tiles : cores", "32")
    assert Path("export/op_host/squared_error_sum.cpp").read_text() == wanted
    assert Path("export/CMakeLists.txt").exists()
    assert cli_json("verify", *SUM[:2], "export", *FLAGS)["estimate"]["blocks"] == [32]


def test_a_tile_that_the_host_works_out_is_proposed_in_whole_blocks():
    edit(SUM_HOST, "const uint32_t TILE_LENGTH = 2048;", "uint32_t TILE_LENGTH = std::abs(-3272);")
    edit(SUM_KERNEL, "at += GetBlockNum() * tile) {", "at += 48 * tile) { ASSERT(GetBlockNum() != 0);")
    workload = Workload.create("ops.py:squared_error_sum", shape=(40, 200), dtype="float32", ascendc=SUM[2])
    space = vt.targets.select("ascend-sim", chip="910B2").space(workload, Workers())
    assert [(knob.name, knob.values) for knob in space.knobs] == [("tileLength", (3272, 384, 800, 1632, 6528))]


def test_explain_and_the_trace_name_the_users_lines():
    explained = cli_json("explain", *HINGE, "--block-dim", 2)
    assert "hinge.cpp:42: Mul(out, x, y, count);" in [each["source"] for each in explained["instructions"]]
    veritune_cli("verify", *HINGE, "--block-dim", 2, "--trace", "trace.json")
    assert "hinge.cpp:42" in Path("trace.json").read_text()


def test_an_asc_file_has_host_code_a_template_and_a_struct_of_numbers():
    kernel = "using DTYPE_LOSS = float;\n"
    kernel += (
        "struct Plan { int32_t total = 0; float margin; };\ntemplate <typename T> __global__ __vector__ void hinge"
    )
    edit("hinge.cpp", 'extern "C" __global__ __aicore__ void hinge', kernel)
    edit("hinge.cpp", "GM_ADDR loss, int32_t elements, float margin)\n{", "__gm__ T* loss, Plan plan)\n{")
    edit("hinge.cpp", "    GlobalTensor<float> scoreGm", "auto [elements, margin] = plan; GlobalTensor<float> scoreGm")
    write("hinge.asc", Path("hinge.cpp").read_text() + ASC_HOST)
    result = vt.verify("ops.py:hinge", ascendc="hinge.asc", arg_order="score,sign,loss,elements,margin", **SMALL)
    assert result.passed and result.config == {"block_dim": 4}


def test_a_file_from_windows_with_gbk_comments_is_read_and_exported_as_it_is():
    saved = ("// \u5206\u5757\n" + Path("hinge.cpp").read_text()).replace("\n", "\r\n").encode("gbk")
    Path("hinge.cpp").write_bytes(b"\xef\xbb\xbf" + saved)
    veritune_cli("export", *HINGE, "--config", '{"TILE_LENGTH": 512, "block_dim": 2}')
    assert Path("export/hinge.cpp").read_bytes() == saved.replace(b"= 256", b"= 512")


def test_a_templated_project_gets_its_key_its_attributes_and_no_optional_input():
    mode = "ASCENDC_TPL_UINT_DECL(mode, 2, ASCENDC_TPL_UI_LIST, 7, 5)"
    declared = f"ASCENDC_TPL_ARGS_DECL(Op, {mode}, ASCENDC_TPL_BOOL_DECL(flag, 0, 1));"
    key = 'SetTilingKey(GET_TPL_TILING_KEY(strcmp(context->GetAttrs()->GetStr(0), "sum") ? 7 : 5, true));'
    edit(SUM_HOST, "namespace optiling {", f"{declared} namespace optiling {{")
    edit(SUM_HOST, "context->SetBlockDim", f"context->{key} context->SetBlockDim")
    edit(SUM_HOST, "// The cores add", 'Input("weight").ParamType(OPTIONAL); Attr("reduction").String("mean"); //')
    edit(SUM_KERNEL, 'extern "C"', "template <int kMode, bool kFlag>")
    edit(SUM_KERNEL, "GM_ADDR loss,", "GM_ADDR weight, GM_ADDR loss,")
    edit(SUM_KERNEL, "    TPipe pipe;", "if (kMode != 5 || !kFlag || weight != nullptr) return; TPipe pipe;")
    assert "--opdef-attrs reduction=sum" in cli_json("verify", *SUM, "--opdef-attrs", "reduction=sum")["command"]
    veritune_cli("verify", *SUM, status=1)


def test_an_output_starts_as_zeros_only_with_init_value():
    edit(SUM_HOST, ".InitValue(0)", "")
    assert "InitValue" in cli_json("verify", *SUM, status=1)["cause"]


@pytest.mark.parametrize(
    ("name", "old", "new", "status", "words"),
    [
        (SUM_KERNEL, "Sub(error,", "Frobnicate(error,", 2, "squared_error_sum.cpp:38 uses Frobnicate"),
        (SUM_KERNEL, "pair[tile], count);", "pair[tile], count, 1, 2, 3, 4, 5);", 2, "calls Sub in a form"),
        (SUM_KERNEL, "TPipe pipe;", "MicroAPI::RegTensor<float> r;", 2, "uses MicroAPI, and the 950's API"),
        (SUM_KERNEL, "TPipe pipe;", "Mmad(c, a, b, p);", 2, "uses Mmad, and the cube unit"),
        (SUM_KERNEL, "using namespace AscendC;", '#include "mine.h"\nMine x;', 2, "there is no header mine.h"),
        (SUM_KERNEL, "TPipe pipe;", "TPipe pipe", 1, "does not compile: op_kernel/squared_error_sum.cpp:19"),
        (SUM_KERNEL, "TPipe pipe;", "DTYPE_Z z;", 1, "uses DTYPE_Z, but no tensor is named z"),
        (SUM_KERNEL, "(errorBuf, tile", "(errorBuf, 1, tile", 1, "only for a queue, not for a TBuf"),
        (SUM_HOST, "context->SetBlockDim", "context->SetOdd", 2, "op_host/squared_error_sum.cpp:20 uses SetOdd"),
        (SUM_HOST, "gert::TilingData *raw", 'OP_LOGE(context, "%d rows", 4); return 1; auto raw', 1, ".cpp:17: 4 rows"),
        (SUM_HOST, "gert::TilingData *raw", "abort(); auto raw", 1, "the tiling fails: it was killed by SIGABRT"),
        (SUM_HOST, '"ascend910b"', '"ascend950"', 2, "only for the 950"),
        (SUM_HOST, "ge::DT_FLOAT}", "ge::DT_BF16}", 2, "does not take tensors of float32"),
        (SUM_HOST, "// The cores add", 'Output("count"); //', 2, "with `none` for an absent input"),
    ],
)
def test_what_we_lack_is_never_called_a_wrong_kernel(name, old, new, status, words):
    edit(name, old, new)
    done = veritune_cli("verify", *SUM, status=status)
    assert words in done.stdout + done.stderr


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ([*HINGE, "--chip", "910"], "runs on the A2 and A3"),
        (HINGE, "give --block-dim"),
        ([*HINGE, "--cce", "hinge.cpp"], "not both"),
        (["ops.py:hinge", "--no-auto-sync"], "go with --ascendc"),
        (["ops.py:hinge", "--ascendc", "."], "has no op_kernel/*.cpp"),
        ([*SUM, "--opdef-attrs", "axis=1"], "unknown attribute of SquaredErrorSum"),
        ([*SUM, "--config", '{"tilelength": 8}'], "did you mean tileLength?"),
    ],
)
def test_a_mistake_in_the_command_is_named(arguments, words):
    assert words in veritune_cli("verify", *arguments, status=2).stderr


def test_a_framework_is_not_given_ascend_c_as_if_it_were_cce():
    assert "Leave it out" in veritune_cli("export", *SUM, "--for", "mindspore", status=2).stderr


def test_a_knob_follows_a_field_to_its_variable_and_leaves_comments_alone():
    body = "// const int TILE = 1;\nconstexpr int A = 2, TILE = A *\n 8;\n"
    body += "void f() { int n = ub / 4; if (n == 0) n = 1; t->tile = (uint32_t)n; }"
    write(SUM_HOST, body)
    sources = read_ascendc(Path("squared_error_sum").resolve())
    assert knobs.own_values(sources, ["TILE", "n"]) == {"TILE": 16}
    prologue, edited = knobs.applied(sources, {"TILE": 4, "tile": 64})
    assert not prologue
    assert edited.texts[sources.hosts[0]] == body.replace("A *\n 8", "\n 4").replace("ub / 4", "64").replace(
        "n = 1", "n = 64"
    )


def test_a_tiling_gets_each_kind_of_attribute_and_an_output_its_exact_start():
    attributes = (
        'Attr("axes").ListInt({1}); Attr("weights").ListFloat({0.5, 2}); Attr("full").Bool(); Attr("n").Int(7);'
    )
    edit(SUM_HOST, "// The cores add", f"{attributes} //")
    edit(SUM_HOST, "InitValue(0);", 'InitValue(-INFINITY); Output("tiny").ParamType(OPTIONAL).InitValue(1e-9);')
    read = "a->GetListInt(0)->GetData()[1] + 10 * a->GetListFloat(1)->GetSize() + 100 * *a->GetBool(2) + *a->GetInt(3)"
    key = f"auto a = context->GetAttrs(); context->SetTilingKey(GET_TPL_TILING_KEY(ge::DT_BF16, {read}));"
    edit(SUM_HOST, "context->SetBlockDim", f"{key} context->SetBlockDim")
    parts = "ASCENDC_TPL_DATATYPE_DECL(T), ASCENDC_TPL_UINT_DECL(n, 8, ASCENDC_TPL_UI_RANGE, 1, 100, 200)"
    edit(SUM_HOST, "namespace optiling {", f"ASCENDC_TPL_ARGS_DECL(Op, {parts}); namespace optiling {{")
    workload = Workload.create(SUM[0], shape=(4, 8), dtype="float32", ascendc=SUM[2], opdef_attrs="axes=0 3,full=1")
    project = Project(workload, workload.kernel_file, Host(workload.kernel_file.sources))
    assert [output.initial for output in project.definition.outputs] == [-np.inf, 1e-9]
    assert project.tile(find("910B2")).template_arguments == ["bfloat16_t", "130"]


def test_a_host_of_several_files_may_name_functions_for_other_chips():
    write("squared_error_sum/op_host/other_arch35.cpp", "#error for the 950")
    write("squared_error_sum/op_host/more.cpp", "void For950(); void Unused() { For950(); }")
    assert Host(read_ascendc(Path("squared_error_sum").resolve())).definitions()[0].name == "SquaredErrorSum"


@pytest.mark.usefixtures("card")
def test_a_card_compiles_the_same_source_with_or_without_auto_sync(monkeypatch):
    on_card = [*SUM, "--target", "ascend"]
    monkeypatch.setenv("FAKE_ACL_SOC", "Ascend910B2")
    assert cli_json("verify", *on_card, "--no-auto-sync")["passed"]
    monkeypatch.setenv("FAKE_BISHENG_FAILS", "1")
    assert cli_json("verify", *on_card, status=1)["cause"].startswith("bisheng failed")
