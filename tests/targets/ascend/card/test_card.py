"""The `ascend` target, against a stand-in compiler and ACL library that run kernels on the simulator."""

import itertools
import json
import sys
from collections import Counter
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import veritune
from fake_cann.fixtures import COMPILERS, acl_calls
from fake_cann.steps import run_step
from scaled_kernel import check
from support import brief_timing, cli_json, records, veritune_cli  # noqa: F401
from veritune import targets
from veritune.kernels import card_check
from veritune.measure import evaluator
from veritune.targets.ascend.card import questions, session
from veritune.targets.ascend.card import toolkit as cann
from veritune.targets.ascend.card.cann import find_compilers
from veritune.targets.ascend.chips.chip import find
from veritune.targets.ascend.lower.kernels import LAYOUTS
from veritune.targets.ascend.program import KernelLaunch
from veritune.targets.ascend.sim import simulator
from veritune.tuning import cluster
from veritune.workers.job import CandidateError, Job
from veritune.workers.local import Workers

pytestmark = pytest.mark.usefixtures("card")
WORKLOAD = {"target": "ascend", "shape": (64, 6)}
EMPTY = 'extern "C" __global__ __aicore__ void k(__gm__ float* x) { __ubuf__ float* u = (__ubuf__ float*)0; BODY }'


def empty(body):
    return KernelLaunch(EMPTY.replace("BODY", body), 1, ["x"], [])


def test_tuning_takes_the_simulators_shortlist_to_the_chosen_card(monkeypatch):
    monkeypatch.setenv("DEVICE_ID", "1")
    result = cli_json("tune", "kl_div_grad", "--shape", "64,6", "--trials", "2")
    assert (result["target"], result["device"], result["time_kind"]) == ("ascend", "Ascend910A", "measured")
    assert result["trials"]["ok"] == 2 and result["time_us"] > 500 and result["estimate"] is None
    assert {path.parts[2] for path in records()} == {"ascend", "ascend-sim"}
    assert {device for name, device in acl_calls() if name == "aclrtSetDevice"} == {"1"}
    made = Counter(name for name, _ in acl_calls())
    for create, destroy in (("Malloc", "Free"), ("CreateEvent", "DestroyEvent"), ("CreateStream", "DestroyStream")):
        assert made[f"aclrt{create}"] == made[f"aclrt{destroy}"] > 0
    assert made["aclInit"] == made["aclFinalize"]
    # The timed launches take turns on copies of the buffers, so that none finds them in the L2 cache.
    inputs = [address for name, address in acl_calls() if name == "first_argument"]
    assert len(set(inputs[-10:])) == 10


def test_load_gives_kernels_that_run_each_on_its_own_card():
    script = """
import numpy as np, veritune
kernels = [veritune.load("kl_div_grad", target="ascend", shape=(64, 6), device=device) for device in (1, 0)]
x = np.arange(384, dtype="f2").reshape(64, 6)
assert all((kernel(x, x, np.ones(64, "f2")) == -x).all() for kernel in kernels)"""
    veritune_cli("-c", script, command=[sys.executable])
    calls = [
        call for call in acl_calls() if call[0].endswith(("CreateStream", "DestroyStream", "ResetDevice", "Finalize"))
    ]
    assert calls[-7:-5] == [["aclrtCreateStream", "1"], ["aclrtCreateStream", "0"]]
    assert [name for name, _ in calls[-5:]] == ["aclrtDestroyStream", "aclrtResetDevice"] * 2 + ["aclFinalize"]


def test_a_thread_frees_its_buffers_while_another_waits_for_the_card(monkeypatch):
    made = []

    def call(name, *_):
        made.append(name)
        if name == "aclrtSynchronizeStreamWithTimeout":
            session._release("aclrtFree", 0)  # as another thread would meanwhile
        return 0

    monkeypatch.setattr(session.acl, "call", call)
    monkeypatch.setattr(session, "_take_card", lambda *_: 0)
    session.Session((0,), exclusive=False).microseconds(lambda: None)
    assert "aclrtFree" in made


def test_a_kernel_is_launched_on_a_frameworks_own_memory_and_stream():
    script = """
import contextlib, ctypes, numpy as np, veritune
from veritune import targets
from veritune.targets.ascend.card import acl
from veritune.workers.local import Workers
from veritune.workloads.workload import Workload
target, workload = targets.select("ascend"), Workload.create("kl_div_grad", shape=(64, 6))
built = Workers().run(target.build_job(workload, target.space(workload).defaults[0]))
def create(name, *args):
    handle = ctypes.c_void_p()
    acl.call(name, ctypes.byref(handle), *args)
    return handle.value
acl.call("aclInit", None), acl.call("aclrtSetDevice", 0)
with contextlib.closing(target.launcher(workload, {}, built)) as launcher:
    x = np.arange(384, dtype="f2")
    arrays = [x, x, np.ones(64, "f2"), x]
    addresses = [create("aclrtMalloc", array.nbytes + 32, 0) for array in arrays]
    for address, array in zip(addresses, arrays):
        ctypes.memmove(address, array.ctypes.data, array.nbytes)
    print(stream := create("aclrtCreateStream"))
    launcher.launch_on(addresses, stream)
assert (np.frombuffer(ctypes.string_at(addresses[3], 768), "f2") == -x).all()"""
    stream = veritune_cli("-c", script, command=[sys.executable]).stdout.strip()
    assert [acl_calls()[-3], acl_calls()[-1]] == [["aclrtCreateStream", "0"], ["launch", stream]]


def test_a_second_kernel_is_launched_at_its_own_rows():
    result = veritune.verify("kl_div_grad", target="ascend", shape=(300, 6), config={"layout": "packed", "tail": 32})
    assert result.passed and len(result.outcome.built.binaries) == 2


def test_a_kernel_that_is_for_other_batches_is_not_launched():
    """The stand-in refuses a blockDim of 0."""
    result = veritune.verify("kl_div", target="ascend", shape=(40, 20), any_rows=True, config={"layout": "over_rows"})
    plan = result.outcome.built.plan
    assert [[bool(step.block_dim) for step in plan.for_rows(rows).steps] for rows in (5, 40)] == [[0, 1], [1, 0]]
    assert result.passed, result.outcome.trial.cause


def check_card(monkeypatch, *arguments):
    """The command's report, for one small op and two of the questions."""
    monkeypatch.setattr(card_check, "CASES", [("kl_div_grad", {}, {"layout": "over_rows"})])
    monkeypatch.setattr(card_check, "FLOATS", ("float16", "bfloat16"))
    asked = {name: questions.QUESTIONS[name] for name in ("narrowing in place", "overflow in float16")}
    monkeypatch.setattr(questions, "QUESTIONS", asked)
    veritune_cli("check-card", "--shape", "16,2", *arguments)
    return json.loads(Path("card-report.json").read_text())


def test_check_card_writes_measurements_and_answers_to_one_file(monkeypatch):
    monkeypatch.setenv("FAKE_ACL_SOC", "Ascend910B3")
    report = check_card(monkeypatch)
    kernels, (in_place, overflow) = report["kernels"], report["questions"]
    assert report["chips"] == ["Ascend910B3"] and len(kernels) == 2
    assert all(k["measured_us"] > k["estimated_us"] > 0 and not k["cause"] for k in kernels)
    assert in_place["card"] == in_place["simulator"] == "right" and overflow["card"].startswith("100000 gives inf")


def test_check_card_has_a_case_of_every_layout_in_every_type(monkeypatch):
    monkeypatch.setenv("FAKE_ACL_SOC", "Ascend910B2")
    first_of_each_layout = {case[2]["layout"]: case for case in reversed(card_check.CASES)}
    monkeypatch.setattr(card_check, "CASES", list(first_of_each_layout.values()))
    cases = card_check._cases(targets.select("ascend"), "8,8732,6")
    covered = {(configs[0]["layout"], workload.dtype) for workload, configs in cases}
    explicit = set(itertools.product(LAYOUTS, ("float16", "bfloat16", "float32")))
    scheduled = set(itertools.product(("plain", "transposed", "packed", "chunked"), ("float16", "float32")))
    assert covered == explicit | scheduled


def test_the_questions_are_answered_as_the_first_910_is_assumed_to():
    chip = find("910")
    answers = {
        name: q.answer(q.inputs, questions.run_on_simulator(name, chip)) for name, q in questions.QUESTIONS.items()
    }
    assert answers["widening in place"] == "right" and answers["x - x"] == "inf gives 0"
    assert answers["accuracy of vexp"] == answers["accuracy of vln near 1"] == "within 1 ulp"
    assert answers["overflow in float16"].startswith("100000 gives 65504, -inf gives -65504, nan gives 0")


def test_the_source_is_compiled_without_a_card(monkeypatch):
    monkeypatch.setenv("FAKE_ACL_DEVICES", "0")
    kernels = check_card(monkeypatch, "--compile-only", "--chip", "910")["kernels"]
    assert len(kernels) == 2 and not any(kernel["cause"] for kernel in kernels) and acl_calls() == []


def test_ccec_is_tried_where_bisheng_fails_or_is_missing(toolkit, tmp_path, monkeypatch):
    monkeypatch.setenv("FAKE_BISHENG_FAILS", "1")
    assert cann.compile_kernel(empty(""), "dav-c100").startswith(b"\x7fELF")
    older = tmp_path / "compiler/ccec_compiler/bin"
    older.mkdir(parents=True)
    (older / "ccec").symlink_to(toolkit / COMPILERS / "ccec")
    monkeypatch.setenv("ASCEND_HOME_PATH", str(tmp_path))
    assert find_compilers() == [older / "ccec"]


def test_the_stand_in_refuses_the_other_generations_source():
    with pytest.raises(CandidateError, match=r"bisheng failed: .* no vcadd with these arguments.*; ccec failed"):
        cann.compile_kernel(empty("vcadd(u, u, 1, 1, 1, 8);"), "dav-c220-vec")


def test_the_stand_in_refuses_scalar_arithmetic_in_half():
    with pytest.raises(CandidateError, match=r"bisheng failed: .* refuses scalar arithmetic in half"):
        cann.compile_kernel(empty("u[0] = (half)1.0f - (half)u[1];"), "dav-c100")


def test_a_job_on_ray_sees_only_the_card_that_it_was_given(monkeypatch):
    context = SimpleNamespace(get_accelerator_ids=lambda: {"NPU": ["5"]})
    monkeypatch.setitem(sys.modules, "ray", SimpleNamespace(get_runtime_context=lambda: context))
    monkeypatch.setenv("ASCEND_RT_VISIBLE_DEVICES", "4,5,6")
    assert cluster._run(Job(session.physical_id, (0,), 60)) == "5"


def test_a_hand_written_kernel_is_given_a_launcher():
    assert check(target="ascend").passed


def test_a_lock_is_on_the_physical_card(monkeypatch):
    assert session.physical_id(1) == "1"
    monkeypatch.setenv("ASCEND_RT_VISIBLE_DEVICES", "4, 6")
    assert session.physical_id(1) == "6"


@pytest.mark.parametrize(
    ("variable", "value", "status", "cause"),
    [
        ("FAKE_ACL_FAIL", "aclrtMalloc", "crashed", "aclrtMalloc returned 507899: injected"),
        ("FAKE_ACL_FAIL", "aclrtMemcpy", "crashed", "aclrtMemcpy returned 507899"),
        ("FAKE_ACL_FAIL", "aclrtCreateStream", "crashed", "aclrtCreateStream returned"),
        ("FAKE_ACL_FAIL", "aclrtFree", "crashed", "aclrtFree returned"),
        ("FAKE_ACL_KERNEL", "faults", "crashed", "aclrtSynchronizeStreamWithTimeout returned 507015"),
        ("FAKE_ACL_KERNEL", "is refused", "crashed", "aclrtGetLastError returned 107000"),
        ("FAKE_ACL_KERNEL", "hangs", "timed_out", "stopped after"),
        ("FAKE_ACL_KERNEL", "strays", "wrong", "guard zone: 1 bytes were written before d_log_probs"),
        ("FAKE_CCEC_FAILS", "1", "build_failed", "ccec failed: error: the stand-in"),
    ],
)
def test_an_injected_error_rejects_the_kernel(monkeypatch, variable, value, status, cause):
    monkeypatch.setenv(variable, value)
    if value == "hangs":
        monkeypatch.setattr(evaluator, "_RUN_SECONDS", 4)
    trial = veritune.verify("kl_div_grad", config={}, device=0, **WORKLOAD).outcome.trial
    assert (trial.status, cause in trial.cause) == (status, True), trial.cause


def test_auto_detects_the_chip(monkeypatch):
    monkeypatch.setenv("FAKE_ACL_SOC", "Ascend910_9391")
    target = targets.select("auto")
    assert (target.name, target.device, target.chip.cores) == ("ascend", "Ascend910_9391", 48)
    assert target.shortlist_target().device == "simulated ascend910_9391"
    with pytest.raises(veritune.ToolchainError, match="is an Ascend910_9391, not an Ascend910B2"):
        targets.select("ascend", chip="910b2")


def test_a_chip_that_akg_cannot_serve_is_refused_even_by_auto(monkeypatch):
    monkeypatch.setenv("FAKE_ACL_SOC", "Ascend310P3")
    message = veritune_cli("verify", "focal_loss", status=3).stderr
    assert "Ascend310P3, which this AKG cannot serve" in message


def test_a_missing_device_is_named(monkeypatch):
    with pytest.raises(veritune.ToolchainError, match="no Ascend device 5"):
        veritune.verify("focal_loss", device=5, **WORKLOAD)
    monkeypatch.setenv("FAKE_ACL_DEVICES", "0")
    said = []
    assert targets.select("auto", say=said.append).name == "ascend-sim" and "ACL finds no card" in said[0]


def test_scalars_reach_a_kernel_in_its_own_types_on_the_card_and_on_the_simulator():
    cce = """extern "C" __global__ __aicore__ void k(int32_t count, __gm__ float* y, const float step, half start) {
  __ubuf__ float* u = (__ubuf__ float*)0;
  for (int i = 0; i < 8; ++i) u[i] = (float)start + step * min(i, -count);
  pipe_barrier(PIPE_ALL);
  copy_ubuf_to_gm(y, u, 0, 1, 1, 0, 0);
}"""
    step = KernelLaunch(cce, 1, ["count", "y", "step", "start"], ["y"], scalars={"count": -3, "step": 0.25, "start": 2})
    simulated = np.zeros(8, np.float32)
    assert not simulator.run(step, find(), {"y": simulated}).faults
    on_card = Workers().run(Job(run_step, (step,), 60))
    assert simulated.tolist() == on_card.tolist() == [2, 2.25, 2.5, 2.75, 2.75, 2.75, 2.75, 2.75]
    assert "*(float*)&args[2]" in cann.launcher_of(cce)
