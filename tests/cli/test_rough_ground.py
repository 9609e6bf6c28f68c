"""A closed pipe, a damaged cache or a corrupt line loses no work, and never gets the kernel blamed."""

import os
import resource
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

import veritune
from fake_target import FakeSim
from support import COMMAND, SMALL_CPU, brief_timing, cli_json, logged_trials, records, veritune_cli, write  # noqa: F401
from veritune.nightly.history import RUNS_SHOWN, CaseResult, History
from veritune.store.results import Results
from veritune.support import native
from veritune.support.files import cache_folder

ONE_CASE = "cases: [{op: kl_div, target: cpu, shape: [9, 6], trials: 1}]"
LOAD = "import veritune; print(veritune.load('kl_div', shape=(9, 6)).origin)"


@pytest.fixture
def own_cache(cpu, tmp_path, monkeypatch):
    Path("cache/native").mkdir(parents=True)
    for library in cache_folder("native").glob("driver-*.so"):
        shutil.copy(library, "cache/native")
    monkeypatch.setenv("VERITUNE_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


def test_a_closed_pipe_and_an_ascii_locale_lose_nothing():
    Path("list.yaml").write_text(ONE_CASE.replace("op:", "name: caf\xe9, op:"), encoding="utf-8")
    reader, writer = os.pipe()
    os.close(reader)
    ascii_only = os.environ | {"LC_ALL": "C", "PYTHONCOERCECLOCALE": "0", "PYTHONUTF8": "0"}
    with os.fdopen(writer) as pipe:
        done = subprocess.run([*COMMAND, "nightly", "list.yaml"], stdout=pipe, stderr=pipe, env=ascii_only)
    assert done.returncode == 0
    assert "caf\xe9" in Path("results/reports/report.html").read_text(encoding="utf-8")


def test_output_that_finds_no_room_is_an_error_of_its_own():
    with Path("/dev/full").open("w") as full:
        done = subprocess.run([*COMMAND, "list", "--ops"], stdout=full, stderr=subprocess.PIPE, text=True)
    assert done.returncode == 2 and "cannot write standard output: No space" in done.stderr


def test_whatever_is_damaged_in_the_cache_is_built_again(own_cache):
    veritune.load("kl_div", shape=(9, 6))
    [entry] = own_cache.glob("kernels/*.pickle")
    for path in (entry, *own_cache.glob("native/*.so")):
        # A new file, since this process may have the old one mapped.
        half = path.read_bytes()[: path.stat().st_size // 2]
        path.unlink()
        path.write_bytes(half)
    damaged_size = entry.stat().st_size
    assert "config" in veritune_cli("-c", LOAD, command=[sys.executable]).stdout
    assert entry.stat().st_size > damaged_size


def test_a_read_only_cache_serves_what_it_has_and_builds_the_rest_elsewhere(own_cache, monkeypatch):
    def contents():
        return {
            path: (path.stat().st_ino, path.stat().st_size)
            for path in own_cache.rglob("*")
            if "scratch" not in path.parts
        }

    warm = veritune.load("kl_div", shape=(9, 6))
    before, access = contents(), os.access
    # Permissions do not bind root, so the answer is given for it.
    monkeypatch.setattr(os, "access", lambda path, mode, **named: path != own_cache and access(path, mode, **named))
    assert veritune.load("kl_div", shape=(9, 6)).config == warm.config
    assert veritune.load("kl_div", shape=(11, 6)).rejects == []
    assert contents() == before


def test_a_noexec_cache_names_the_remedy(monkeypatch):
    monkeypatch.setattr(os, "statvfs", lambda _: SimpleNamespace(f_flag=os.ST_NOEXEC))
    assert "noexec" in (error := cli_json("verify", "kl_div", *SMALL_CPU, status=2)["error"])
    assert "VERITUNE_CACHE" in error


def test_a_cache_with_no_room_is_named_as_the_cause():
    def limit_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (2**18, 2**18))  # room for the kernel, but not for its inputs

    arguments = ["verify", "kl_div", "--target", "cpu", "--shape", "90000,6"]
    done = subprocess.run([*COMMAND, *arguments], capture_output=True, text=True, preexec_fn=limit_files)
    assert done.returncode == 2 and "make room there, or set VERITUNE_CACHE" in done.stderr


def test_libraries_loaded_from_memory_are_never_mistaken_for_each_other():
    answers = [native.compile_shared({"a.c": f'extern "C" int f() {{ return {n}; }}'}, ["a.c"]) for n in (1, 2)]
    assert [native.load_bytes(library).f() for library in answers * 3] == [1, 2] * 3


def test_a_corrupt_line_is_named_kept_and_passed_over(fake):
    write("list.yaml", ONE_CASE.replace("cpu", "fake"))
    cli_json("nightly", "list.yaml", "--tune")
    [log], history = Path("results").glob("logs/*/*/*.jsonl"), Path("results/logs/nightly.jsonl")
    for path in (log, history):
        path.write_bytes(path.read_bytes() + b'{"version":1,"run":"\xff\n')
    for command in (["nightly", "list.yaml", "--resume"], ["report"]):
        assert veritune_cli(*command).stderr.count("nightly.jsonl:2 is corrupt") == 1
    assert "nightly.jsonl:2 is corrupt" in Path("results/reports/report.html").read_text()
    assert f"{log.name}:{len(log.read_bytes().splitlines())} is corrupt" in veritune_cli("tune", "list.yaml").stderr
    assert b"\xff" in history.read_bytes() and b"\xff" in log.read_bytes()


def test_a_long_history_is_not_parsed(monkeypatch):
    history, fields = History(Results(), pytest.fail), {"shape_list": "list", "name": "case", "target": "cpu"}
    cases = [CaseResult(run=str(day), key=f"k{n}", seed=day, **fields) for day in range(365) for n in range(20)]
    history.require_writable()
    history.path.write_text("".join(case.model_dump_json() + "\n" for case in cases))
    monkeypatch.setattr("veritune.nightly.history._USUAL_LIST", 20)
    parsed, parse = [], CaseResult.parse
    monkeypatch.setattr(CaseResult, "parse", lambda *line: parsed.append(line) or parse(*line))
    assert [case.seed for case in history.recent(20)["k19", None]] == list(range(365))[-RUNS_SHOWN:]
    assert history.latest_run("list") == cases[-20:]
    assert len(parsed) == RUNS_SHOWN * 20 + 21


def test_what_timed_out_is_listed_and_then_tried_again():
    arguments = "tune", "kl_div", *SMALL_CPU, "--trials", 2
    stopped = veritune_cli(*arguments, "--timeout", 0.001, status=1).stdout
    assert "2 timed out" in stopped and "veritune rejects kl_div --shape 8,59,6" in stopped
    [reject, *_] = cli_json("rejects", "kl_div")["rejects"]
    assert reject["cause"] == "stopped after 0.001 s" and "--timeout 0.001" in reject["command"]
    result = cli_json(*arguments)
    assert (result["trials"]["ok"], result["trials"]["timed_out"], len(records())) == (2, 0, 1)
    assert reject["config"] in [trial["config"] for trial in logged_trials() if trial["status"] == "ok"]


@pytest.mark.parametrize(
    ("case", "cause"),
    [
        ("config: {lanez: 8}", "list.yaml:1: unknown knob 'lanez'"),
        ("space: broken.yaml", "broken.yaml:2: not valid YAML"),
        ("space: misspelt.yaml", "misspelt.yaml:1: unknown key 'lanez'"),
        ("shape: [1, 2000000000]", "GiB of memory"),
    ],
)
def test_a_dry_run_refuses_what_the_real_run_would(case, cause):
    write("broken.yaml", "knobs: [\n")
    write("misspelt.yaml", "knobs: {lanez: [8]}")
    write("list.yaml", f"cases: [{{op: kl_div, target: cpu, {case}}}]")
    assert cause in cli_json("nightly", "list.yaml", "--dry-run", status=2)["error"]
    assert not Path("results").exists()


def test_a_case_that_cannot_run_stops_no_other(fake, monkeypatch):
    cases = "{op: kl_div, target: ascend-sim, dtype: bf16}, {op: kl_div, target: [fake-sim, fake], shape: 9x6}"
    write("list.yaml", f"cases: [{cases}]")
    assert len(cli_json("nightly", "list.yaml", "--dry-run", status=2)["cases"]) == 3
    monkeypatch.setattr(FakeSim, "build_job", lambda *_: {}["a bug"])
    unsupported, broken, sound = cli_json("nightly", "list.yaml", status=2)["cases"]
    assert (unsupported["status"], broken["status"], sound["status"]) == ("error", "error", "passed")
    assert "no bfloat16" in unsupported["notes"][0] and "a fault of Veritune" in broken["notes"][0]
    assert ["error" in case for case in cli_json("tune", "list.yaml", status=2)["cases"]] == [True, True, False]
