"""The `ascend` target: AKG, then CANN's compiler, then a card. It has run against a stand-in toolchain only."""

import ctypes
import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from veritune.errors import InputError, ToolchainError
from veritune.search.space import Config
from veritune.support import parsing
from veritune.support.files import digest
from veritune.targets.ascend.akg import toolchain
from veritune.targets.ascend.base import AscendTarget
from veritune.targets.ascend.card import acl, cann, toolkit
from veritune.targets.ascend.card.launcher import CardLauncher
from veritune.targets.ascend.chips.chip import Chip, find, known_names
from veritune.targets.ascend.program import KernelLaunch
from veritune.targets.ascend.sim.target import AscendSim
from veritune.targets.base import Built, Target
from veritune.workers.job import SCRATCH_VARIABLE, Failure, Job
from veritune.workers.local import Workers
from veritune.workloads.workload import Workload

_PROBE_SECONDS = 60
_REMEDY = "Install the CANN toolkit and source its set_env.sh, or use --target ascend-sim"


@dataclass(frozen=True)
class Ascend(AscendTarget):
    name = "ascend"
    auto_rank = 0
    time_kind = "measured"
    timing_version = 3
    checks_alone = True
    ray_resource = "NPU"

    device_ids: tuple[int, ...]
    ccec_version: str

    @classmethod
    def why_absent(cls) -> str | None:
        if any(Path("/dev").glob("davinci[0-9]*")):
            return None
        if cann.find_library() is None:
            return "no card, and no ACL library"
        found = Workers().run(Job(_probe, ((),), _PROBE_SECONDS))
        return "ACL finds no card" if isinstance(found, Failure) or not found[0] else None

    @classmethod
    def locate(cls, device_ids: Sequence[int] = (), chip: str | None = None) -> Self:
        wanted = None if chip is None else find(chip)
        ids = tuple(device_ids) or parsing.device_ids(os.environ.get("DEVICE_ID") or "0")
        soc = _soc_of(ids)
        try:
            found = find(soc)
        except InputError:
            cause = f"this card is an {soc}, which this AKG cannot serve. It serves {known_names()}"
            raise ToolchainError(cause) from None
        if wanted is not None and wanted.key != found.key:
            remedy = "Leave out --chip, or use --target ascend-sim"
            raise ToolchainError(f"this card is an {soc}, not an {wanted.soc_names[0]}. {remedy}")
        return replace(cls.without_card(found), device=soc, device_ids=ids)

    @classmethod
    def without_card(cls, chip: Chip) -> Self:
        """A target that can only build."""
        versions = cann.compiler_versions()
        if not versions:
            raise ToolchainError(f"the Ascend compiler was not found, as bisheng or as ccec. {_REMEDY}")
        return cls(chip.soc_names[0], chip.key, toolchain.identify(toolchain.require_root()), (), digest(versions))

    def assemble(self, step: KernelLaunch) -> bytes:
        return toolkit.compile_kernel(step, self.chip.arch)

    def launcher(self, workload: Workload, config: Config, built: Built) -> CardLauncher:
        return CardLauncher(workload, built, self.chip, self.device_ids, exclusive=SCRATCH_VARIABLE in os.environ)

    def shortlist_target(self) -> Target:
        return AscendSim.locate(chip=self.chip_name)

    def toolchain_fingerprint(self) -> dict[str, str]:
        return super().toolchain_fingerprint() | {"ccec": self.ccec_version}


def _soc_of(device_ids: Sequence[int]) -> str:
    if cann.find_library() is None:
        raise ToolchainError(f"no Ascend card can be reached: libascendcl.so was not found. {_REMEDY}")
    found = Workers().run(Job(_probe, (device_ids,), _PROBE_SECONDS))
    if isinstance(found, Failure):
        raise ToolchainError(f"the Ascend card does not answer: {found.cause}")
    count, socs = found
    if max(device_ids) >= count:
        raise ToolchainError(
            f"there is no Ascend device {max(device_ids)}: ACL finds {count}. Set DEVICE_ID or --device"
        )
    if len(socs) > 1:
        raise ToolchainError(f"the chosen devices differ ({', '.join(socs)}), so their times cannot be compared")
    return socs[0]


def _probe(device_ids: Sequence[int]) -> tuple[int, list[str]]:
    """Return how many devices there are, and the different chips among the chosen ones."""
    count, socs = ctypes.c_uint32(), set()
    acl.call("aclInit", None)
    acl.call("aclrtGetDeviceCount", ctypes.byref(count))
    for device_id in device_ids:
        if device_id < count.value:
            acl.call("aclrtSetDevice", device_id)
            socs.add((acl.library().aclrtGetSocName() or b"an unnamed chip").decode(errors="replace"))
            acl.call("aclrtResetDevice", device_id)
    acl.call("aclFinalize")
    return count.value, sorted(socs)
