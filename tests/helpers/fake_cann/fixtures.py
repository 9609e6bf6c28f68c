"""Put the stand-in CANN in place for a test. FAKE_ACL_SOC then chooses the card."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from veritune.targets.ascend.sim import simulator, source

HERE = Path(__file__).parent
COMPILERS = "tools/ccec_compiler/bin"
# The version is asked for often, so it is answered before anything is imported. It names the toolkit's folder:
# what the stand-in builds refers to files there, so a later test run must not take it from the kernel cache.
_START = f"""#!{sys.executable}
import sys
if sys.argv[1:] == ["--version"]:
    sys.exit(print("stand-in compiler in", sys.argv[0].rpartition("/")[0]))
__file__ = {str(HERE / "compiler.py")!r}
exec(compile(open(__file__).read(), __file__, "exec"))
"""


@pytest.fixture(scope="session")
def toolkit(tmp_path_factory):
    """The folders of a recent CANN, with both compilers."""
    home = tmp_path_factory.mktemp("cann")
    for folder in (COMPILERS, "lib64"):
        (home / folder).mkdir(parents=True)
    for name in ("bisheng", "ccec"):
        (home / COMPILERS / name).write_text(_START)
        (home / COMPILERS / name).chmod(0o755)
    inputs = [HERE / "acl.cc", simulator.runtime_path(), f"-I{source.RUNTIME}"]
    subprocess.run(
        ["g++", "-std=c++17", "-w", "-shared", "-fPIC", *inputs, "-ldl", "-o", home / "lib64/libascendcl.so"],
        check=True,
    )
    return home


@pytest.fixture
def card(toolkit, tmp_path, monkeypatch):
    monkeypatch.setenv("ASCEND_HOME_PATH", str(toolkit))
    monkeypatch.setenv("LD_LIBRARY_PATH", str(toolkit / "lib64"))
    monkeypatch.setenv("FAKE_ACL_LOG", str(tmp_path / "acl.log"))


def acl_calls():
    """The name and the detail of each call so far. A kernel's launch has its stream as the detail."""
    log = Path(os.environ["FAKE_ACL_LOG"])
    return [line.split()[1:] for line in log.read_text().splitlines()] if log.exists() else []
