"""The `ascend` target: AKG, then ccec, then a card. It has run against a stand-in toolchain only."""

import ctypes
import os
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from veritune.errors import ToolchainError
from veritune.search.space import Config
from veritune.support import parsing
from veritune.support.files import digest, source_digest
from veritune.targets.ascend.akg import toolchain
from veritune.targets.ascend.base import AscendTarget
from veritune.targets.ascend.card import acl
from veritune.targets.ascend.card.launcher import CardLauncher
from veritune.targets.ascend.chips.chip import chips
from veritune.targets.ascend.sim.target import AscendSim
from veritune.targets.base import Built, Launcher, Target
from veritune.workers.job import SCRATCH_VARIABLE, CandidateError, Failure, Job
from veritune.workers.local import Workers
from veritune.workloads.workload import Workload

_PROBE_SECONDS = 60
_REMEDY = "Install the CANN toolkit and source its set_env.sh, or use --target ascend-sim"


@dataclass(frozen=True)
class Ascend(AscendTarget):
    name = "ascend"
    auto_rank = 0
    time_kind = "measured"
    checks_alone = True

    device_ids: tuple[int, ...]
    ccec_version: str

    @classmethod
    def why_absent(cls) -> str | None:
        has_card = any(Path("/dev").glob("davinci[0-9]*"))
        if acl.find_library() is None:
            return None if has_card else "no card, and no ACL library"
        found = Workers().run(Job(_probe, ((),), _PROBE_SECONDS))
        return None if has_card or (not isinstance(found, Failure) and found[0]) else "ACL finds no card"

    @classmethod
    def locate(cls, device_ids: Sequence[int] = (), chip: str | None = None) -> Self:
        ids = tuple(device_ids) or parsing.device_ids(os.environ.get("DEVICE_ID") or "0")
        if acl.find_library() is None:
            raise ToolchainError(f"no Ascend card can be reached: libascendcl.so was not found. {_REMEDY}")
        found = Workers().run(Job(_probe, (ids,), _PROBE_SECONDS))
        if isinstance(found, Failure):
            raise ToolchainError(f"the Ascend card does not answer: {found.cause}")
        count, socs = found
        if max(ids) >= count:
            raise ToolchainError(f"there is no Ascend device {max(ids)}: ACL finds {count}. Set DEVICE_ID or --device")
        if len(socs) > 1:
            raise ToolchainError(f"the chosen devices differ ({', '.join(socs)}), so their times cannot be compared")
        chip = next((name for name, chip in chips().items() if socs[0] in chip.soc_names), None)
        if chip is None:
            served = ", ".join(name for chip in chips().values() for name in chip.soc_names)
            raise ToolchainError(f"this card is an {socs[0]}, which this AKG cannot serve. It serves: {served}")
        ccec = acl.find_ccec()
        if ccec is None:
            raise ToolchainError(f"ccec, the Ascend compiler, was not found. {_REMEDY}")
        version = subprocess.run([ccec, "--version"], capture_output=True).stdout
        return cls(socs[0], chip, toolchain.identify(toolchain.require_root()), ids, digest(version))

    def assemble(self, cce: str) -> bytes:
        """The two commands are the ones that AKG itself runs."""
        Path("kernel.cce").write_text(cce)
        libraries = f"-L{(acl.find_library() or Path()).parent}"
        for arguments in (
            ["-c", "-O2", "kernel.cce", f"--cce-aicore-arch={self.chip.arch}", "-o", "kernel.o", "-fPIC", "-pthread"],
            [
                "--cce-fatobj-link",
                "-fPIC",
                "-shared",
                "-o",
                "kernel.so",
                "kernel.o",
                libraries,
                "-lascendcl",
                "-lruntime",
            ],
        ):
            done = subprocess.run([str(acl.find_ccec()), *arguments], capture_output=True, text=True, errors="replace")
            if done.returncode:
                raise CandidateError(f"ccec failed: {(done.stderr or done.stdout).strip()[:300]}")
        return Path("kernel.so").read_bytes()

    def launcher(self, workload: Workload, config: Config, built: Built) -> Launcher:
        return CardLauncher(workload, built, self.device_ids, exclusive=SCRATCH_VARIABLE in os.environ)

    def shortlist_target(self) -> Target:
        return AscendSim.locate(chip=self.chip_name)

    def toolchain_fingerprint(self) -> dict[str, str]:
        launching = source_digest("targets/ascend/card/launcher.py")
        return super().toolchain_fingerprint() | {"ccec": self.ccec_version, "launcher": launching}


def _probe(device_ids: Sequence[int]) -> tuple[int, list[str]]:
    """Return how many devices there are, and the different chips among the chosen ones."""
    runtime, count, socs = acl.Acl(), ctypes.c_uint32(), set()
    runtime.call("aclInit", None)
    runtime.call("aclrtGetDeviceCount", ctypes.byref(count))
    for device_id in device_ids:
        if device_id < count.value:
            runtime.call("aclrtSetDevice", device_id)
            socs.add(runtime.soc_name())
            runtime.call("aclrtResetDevice", device_id)
    runtime.call("aclFinalize")
    return count.value, sorted(socs)
