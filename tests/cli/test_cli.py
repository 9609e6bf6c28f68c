import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from support import COMMAND, ROOT, SMALL_CPU, brief_timing, cli_json, veritune_cli, write  # noqa: F401
from veritune import cli
from veritune.cli import flags
from veritune.workloads.workload import Workload


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("tune focal_los", "did you mean 'focal_loss'"),
        ("tune focal_loss --dtype float64", "unknown dtype 'float64'"),
        ("tune focal_loss --shape 8,,6", "malformed shape"),
        ("tune focal_loss --shape 8,0,6", "is empty"),
        ("tune focal_loss --shape 6,any", "must give the classes"),
        ("tune focal_loss --gamma -1", "gamma must be at least 0"),
        ("tune focal_loss --gamma nan", "finite"),
        ("tune softmax_xent --gamma 2", "option for softmax_xent"),
        ("verify focal_loss --attr seed=1", "seed is an argument of the command itself"),
        ("tune focal_loss --attr op=1", "unknown attribute of focal_loss: 'op'"),
        ("show focal_loss --attr target=cpu", "unknown attribute of focal_loss: 'target'"),
        ("tune focal_loss --chip 911", "unknown chip"),
        ("tune focal_loss --trials 0", "trials must be at least 1"),
        ("tune focal_loss --target gpu", "unknown target"),
        ("tune focal_loss --trails 3", "--trials"),
        ("tune focal_loss --target cpu --shape 1,2000000000", "GiB of memory"),
        ("verify focal_loss --shape 99999999999,99999999999", "too large to index"),
        ("verify focal_loss --config {", "not JSON"),
        ('verify focal_loss --target cpu --config {"lanes":3}', "lanes must be one of"),
        ('verify focal_loss --target ascend-sim --config {"tile":99999}', "outside the space"),
        ("verify focal_loss --inputs missing.npz", "cannot read"),
        ("verify focal_loss --cce k.cce", "k.cce: No such file"),
        ("nightly missing.yaml", "cannot read missing.yaml"),
        ("show focal_loss", "nothing is saved"),
    ],
)
def test_bad_input_exits_2_and_names_the_cause(arguments, cause):
    assert cause in cli_json(*arguments.split(), status=2)["error"]
    assert not Path("results").exists()


@pytest.mark.parametrize(
    ("target", "environment", "remedy"),
    [
        ("cpu", {"PATH": "/nowhere", "CXX": ""}, "Install g++"),
        ("auto", {"PATH": "/nowhere", "CXX": ""}, "Install g++"),
        ("ascend-sim", {"AKG_ROOT": "/nowhere"}, "Set AKG_ROOT"),
        ("ascend", {"DEVICE_ID": "999"}, "Ascend"),
    ],
)
def test_a_missing_toolchain_exits_3_with_the_remedy(target, environment, remedy, monkeypatch):
    for name, value in environment.items():
        monkeypatch.setenv(name, value)
    assert remedy in veritune_cli("verify", "focal_loss", "--target", target, status=3).stderr


def test_what_an_op_prints_stays_out_of_the_json():
    op = write("loud.py", (ROOT / "examples/poly_loss.py").read_text() + "print('hello')")
    assert cli_json("verify", f"{op}:poly_loss", *SMALL_CPU, command=COMMAND)["passed"]


def test_doctor_finds_what_is_broken(monkeypatch):
    assert cli_json("doctor")["target ascend-sim"]["state"] == "ok"
    monkeypatch.setenv("AKG_ROOT", "/nowhere")
    assert cli_json("doctor", status=3)["target ascend-sim"]["state"] == "broken"


def test_tune_then_list_show_and_verify():
    tuned = veritune_cli(
        "tune", "focalloss_ad", "--target", "CPU", "--shape", "(8, 59, 6)", "--dtype", "Half", "--trials", 5
    )
    assert "trial 4/5: best" in tuned.stderr and "left" in tuned.stderr
    assert all(word in tuned.stdout for word in ("config", "speed-up", "5 ok", "results/tuned/cpu")), tuned.stdout
    assert "focalloss_ad 8x59x6 float16 gamma=2" in veritune_cli("list").stdout
    assert "every element against float64 NumPy" in veritune_cli("show", "focalloss_ad", "--dtype", "fp16").stdout
    shown = veritune_cli("verify", "focalloss_ad", *SMALL_CPU, "--show-source").stdout
    assert all(part in shown for part in ("gradient(", "==== derived program", "==== TVM function", "the saved config"))


@pytest.mark.slow
def test_the_wheel_works_outside_the_checkout(tmp_path):
    ignored = shutil.ignore_patterns(".*", "logs", "reports", "build", "*.egg-info", "__pycache__")
    shutil.copytree(ROOT, "source", ignore=ignored)
    install = [sys.executable, "-m", "pip", "install", "--no-deps", "--target", "site", "./source"]
    subprocess.run(install, check=True, capture_output=True)
    shutil.rmtree("source")
    assert [path.name for path in Path("site").iterdir() if path.name != "bin" and path.suffix != ".dist-info"] == [
        "veritune"
    ]
    assert list(Path("site/veritune/data/results/tuned").glob("*/*/*.json"))
    installed = {"PYTHONPATH": str(tmp_path / "site")}
    where = veritune_cli("-c", "import veritune; print(veritune.__file__)", command=[sys.executable], env=installed)
    assert str(tmp_path) in where.stdout
    assert cli_json("tune", "kl_div_grad", *SMALL_CPU, "--trials", 1, env=installed)["trials"]["ok"] == 1
    cases = write("list.yaml", "cases: [{op: kl_div_grad, shape: 16x6, target: [cpu, ascend-sim]}]")
    assert cli_json("nightly", cases, env=installed)["statuses"] == {"passed": 2}


def test_a_command_that_is_shown_names_the_same_workload():
    op = write("my ops.py", (ROOT / "examples/poly_loss.py").read_text())
    workload = Workload.create(f"{op}:poly_loss", shape="any,6", labels="index", epsilon=3)
    given = cli.commands.commands["verify"].make_context("verify", shlex.split(workload.flags()))
    with given:
        assert Workload.create(given.params["op"], **flags.of_workload(given.params)) == workload
