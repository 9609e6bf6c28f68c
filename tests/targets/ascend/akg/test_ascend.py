"""The scheduled lowering, exports and the fetch of AKG."""

import json
import os
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

import veritune
from support import ROOT, cli_json, records, veritune_cli, write
from veritune.targets.ascend.akg import toolchain
from veritune.targets.ascend.lower.kernels import is_explicit
from veritune.workers.local import Workers
from veritune.workloads.workload import Workload

AKG_OPS = ROOT / "examples" / "akg_ops.py"
# In the tail of 24 rows, AKG reads a broadcast of 48 lanes as if it had 64.
MISCOMPILED = {"layout": "transposed", "scheduler": "isl", "tile": 56, "share_exp": False, "buffers": 2}


def slow(*case):
    """AKG's polyhedral schedulers take many seconds over a long program, whatever its shape."""
    return pytest.param(*case, marks=pytest.mark.slow)


def verified(op, **options):
    result = veritune.verify(op, target="ascend-sim", **options)
    assert result.passed, (result.faults, result.worst)
    return result


@pytest.mark.parametrize(
    ("op", "options"),
    [
        ("focal_loss", {"shape": (8, 59, 6), "label_dtype": "int32", "gamma": 3}),
        slow("focalloss_grad", {"shape": (8, 59, 6), "dtype": "float32", "gamma": 2.5, "labels": "onehot"}),
        slow("focalloss_ad", {"shape": (37, 1024)}),
        slow("focalloss_grad", {"shape": (40, 81)}),
        slow("focal_alpha_ad", {"shape": (32, 10)}),
        slow("focalloss_labels_ad", {"shape": (32, 10)}),
        ("prob_xent_ad", {"shape": (32, 10)}),
        ("kl_div", {"shape": (32, 10)}),
        slow("sigmoid_focal_grad", {"shape": (32, 10), "dtype": "float32"}),
        ("softmax_xent_ad", {"shape": (32, 10), "labels": "index", "label_dtype": "int64", "ignore_index": 3}),
    ],
)
def test_ops_verify_when_akg_schedules_them(sim, op, options):
    space = sim.space(Workload.create(op, **options))
    scheduled = [config for config in space.defaults if not is_explicit(config)]
    results = (veritune.verify(op, target="ascend-sim", config=config, **options) for config in scheduled)
    assert any(result.passed for result in results)


def test_the_packed_layout_removes_the_scalar_transposes():
    plain = {"layout": "transposed", "scheduler": "polytops", "tile": 256}
    packed, scalar = (
        verified("kl_div_grad", shape=(8192, 6), config=config).outcome.trial
        for config in ({"layout": "packed"}, plain)
    )
    assert packed.estimate["counts"]["scalar_accesses"] == 0
    assert scalar.estimate["counts"]["scalar_accesses"] >= 2 * 8192 * 6
    assert packed.time_us < scalar.time_us


@pytest.mark.slow  # the polyhedral scheduler is slow on the three axes of this layout
def test_the_rows_after_the_last_whole_tile_get_a_kernel_of_their_own():
    workload = {"shape": (601, 6), "labels": "index", "label_dtype": "int64"}
    kernels = verified("softmax_xent_grad", config={"layout": "packed", "tail": 32}, **workload).outcome.built.plan
    assert [step.spans["logits"] for step in kernels.steps] == [(0, 512 * 12), (512 * 12, 601 * 12)]


@pytest.mark.slow  # the polyhedral scheduler is slow on the three axes of this layout
def test_float32_crosses_a_transpose_in_float16_pieces():
    result = verified("softmax_xent_grad", shape=(512, 3), dtype="float32", config={"layout": "packed", "pieces": True})
    assert result.outcome.trial.estimate["counts"]["scalar_accesses"] == 2 * 512  # the upstream gradient alone


@pytest.mark.slow  # five kernels from the polyhedral scheduler
def test_a_row_too_wide_for_ub_is_done_in_chunks_on_all_cores():
    result = verified("softmax_xent_grad", shape=(16, 65536), labels="index", config={"layout": "chunked"})
    assert result.config["layout"] == "chunked" and max(result.outcome.trial.estimate["blocks"]) == 32


def test_a_kernel_that_akg_miscompiles_is_rejected_and_never_saved():
    workload = {"target": "ascend-sim", "shape": (136, 6)}
    wrong = veritune.verify("focalloss_grad", config=MISCOMPILED, **workload)
    assert wrong.outcome.built and wrong.outcome.trial.status == "wrong" and wrong.mismatches > 0
    assert all(mismatch.index[0] >= 112 for mismatch in wrong.worst)
    knobs = {name: [value] for name, value in wrong.config.items()} | {"tile": [56, 64]}
    space = write("space.yaml", json.dumps({"knobs": knobs}))
    result = veritune.tune("focalloss_grad", space=space, trials=2, warm_start=False, baseline=False, **workload)
    assert [trial.status for trial in result.history if trial.config == wrong.config] == ["wrong"]
    assert json.loads(records()[0].read_text())["config"] == result.config != wrong.config


def test_one_seed_gives_one_search_on_any_number_of_cores():
    options = {"target": "ascend-sim", "shape": (600, 6), "trials": 14, "seed": 3, "warm_start": False}
    first, second = (veritune.tune("prob_xent", results=f"results{jobs}", jobs=jobs, **options) for jobs in (1, 3))
    assert [(t.config, t.time_us, t.code) for t in first.history] == [
        (t.config, t.time_us, t.code) for t in second.history
    ]
    assert first.time_kind == "estimated" and first.time_us <= first.baseline_time_us
    assert first.record.baseline_config["tile"] == 0


@pytest.mark.parametrize(("layout", "chip"), [("transposed", "910"), ("over_rows", "910B2")])
def test_the_export_builds_the_same_kernel_with_plain_akg(layout, chip):
    workload = ["softmax_xent_ad", "--target", "ascend-sim", "--shape", "8,59,6", "--chip", chip]
    cli_json("export", *workload, "--config", json.dumps({"layout": layout}), "--out", "out")
    described = json.loads(Path("out/launch.json").read_text())
    [launch] = described["kernels"]
    assert list(described["tensors"]) == launch["arguments"]
    assert list(described["tensors"].values())[-1].keys() == {"shape", "dtype", "is_output"}
    root = toolchain.require_root()
    plain = {
        "PYTHONPATH": str(root / "_akg"),
        "TVM_LIBRARY_PATH": str((root / toolchain.LIBRARY).parent),
        "RUNTIME_MODE": "csim",
    }
    script = Path("out/op_softmax_xent_ad.py")
    assert "veritune" not in script.read_text() and ("set_dim_map" in script.read_text()) == (layout == "transposed")
    rebuilt = subprocess.run(
        [sys.executable, script], env=os.environ | plain, capture_output=True, text=True, check=True
    )
    assert rebuilt.stdout == (Path("out") / launch["file"]).read_text()
    checked = veritune_cli("verify", *workload, "--cce", f"out/{launch['file']}", "--block-dim", launch["blockDim"])
    assert "bottleneck" in checked.stdout and "(estimated)" in checked.stdout


def test_a_plain_akg_function_is_tuned_over_akgs_own_tiles():
    result = veritune.tune(ROOT / "examples" / "akg_softmax.py", target="ascend-sim", shape=(64, 128), trials=5)
    assert result.trials["ok"] >= 2 and any(trial.config["tile_0_0"] for trial in result.history)
    assert "akg" not in sys.modules


@pytest.mark.parametrize("name", ["sparse_softmax_cross_entropy", "less", "select", "floor", "row_max", "reciprocal"])
def test_akgs_own_ops_verify(name):
    verified(f"{AKG_OPS}:{name}", shape=(64, 128))


@pytest.mark.parametrize(
    ("op", "config"), [("kl_div_grad", {"layout": "plain"}), (f"{AKG_OPS}:floor", {"dim": "0 0 8 8"})]
)
def test_akg_builds_the_same_text_only_once(sim, monkeypatch, op, config):
    monkeypatch.setenv("AKG_ROOT", str(toolchain.require_root()))
    monkeypatch.setenv("VERITUNE_CACHE", str(Path("cache").absolute()))

    def build(rows):
        workload = Workload.create(op, shape=(rows, 16))
        built = Workers().run(sim.build_job(workload, sim.space(workload).check(config)))
        return built.identity, {path: path.stat().st_ino for path in Path("cache/akg-builds").iterdir()}

    first, again, other = build(64), build(64), build(32)
    assert first == again and len(first[1]) == 1
    assert other[0] != first[0] and len(other[1]) == 2


def test_the_cube_unit_is_refused_by_name():
    assert "cube unit" in veritune.verify(f"{AKG_OPS}:matmul", target="ascend-sim").faults[0]


@pytest.fixture
def index(tmp_path, monkeypatch):
    """A pip configuration whose only source is a folder with a small stand-in for the wheel."""
    wheel = tmp_path / "mindspore-2.7.2-py3-none-any.whl"
    with zipfile.ZipFile(wheel, "w") as archive:
        for name in ("_akg/akg/__init__.py", toolchain.LIBRARY, "unrelated.py"):
            archive.writestr(f"mindspore/{name}", "")
        archive.writestr(
            "mindspore-2.7.2.dist-info/METADATA", "Metadata-Version: 2.1\nName: mindspore\nVersion: 2.7.2\n"
        )
        archive.writestr(
            "mindspore-2.7.2.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n"
        )
    for name, value in {"PIP_NO_INDEX": 1, "PIP_FIND_LINKS": tmp_path, "VERITUNE_CACHE": tmp_path / "cache"}.items():
        monkeypatch.setenv(name, str(value))
    monkeypatch.delenv("AKG_ROOT", raising=False)
    return wheel


def test_a_wheel_with_another_hash_is_refused_and_leaves_nothing(index):
    with pytest.raises(veritune.ToolchainError, match="not the pinned"):
        toolchain.require_root()
    assert [path.name for path in Path("cache/akg").iterdir() if path.is_dir()] == []


def test_only_akg_is_unpacked_even_after_an_interrupted_download(index, monkeypatch):
    pinned = toolchain.Wheel("any", toolchain.hashlib.sha256(index.read_bytes()).hexdigest(), 1)
    monkeypatch.setitem(toolchain.WHEELS, toolchain.platform.machine(), pinned)
    Path("cache/akg/incomplete").mkdir(parents=True)
    Path("cache/akg/incomplete/half.whl").write_text("cut short")
    assert sorted(path.name for path in toolchain.require_root().iterdir()) == ["_akg", "lib", "sizes.json"]
    library = toolchain.require_root() / toolchain.LIBRARY
    library.write_text("damaged")
    assert toolchain.existing_root() is None and toolchain.require_root() and library.read_text() == ""
