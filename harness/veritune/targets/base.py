"""What the tuner needs of a target. Adding a target is adding a folder whose `__init__.py` exports `TARGETS`."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar, Generic, Literal, NotRequired, Self, TypeVar

import numpy as np
from pydantic import ConfigDict, with_config
from typing_extensions import TypedDict

from veritune.checking.buffers import Guarded
from veritune.checking.domain import Domain
from veritune.checking.large_batch import HeldRows, require_bytes
from veritune.errors import InputError
from veritune.lang.rules.rule import Pricing
from veritune.search.space import Config, Space
from veritune.support.files import digest, source_digest
from veritune.workers.job import Job
from veritune.workers.local import Workers
from veritune.workloads.workload import Workload

Plan = TypeVar("Plan")
_HELD_STRETCHES = 4  # as threads might share the rows
OUR_DEFAULT = "our default config"
# The source that decides what is built for a config, and how it is judged.
_DECISIVE_SOURCE = (
    *("reference.py", "lang/**/*.py", "workloads/*.py", "aten/*.py", "checking/*.py", "measure/*.py"),
    "forms/*.py",
    *(f"targets/**/*.{suffix}" for suffix in ("py", "cc", "h", "yaml")),
)


@with_config(ConfigDict(extra="allow"))
class Estimate(TypedDict):
    """A time from a model. Each target adds the keys of its own working, which `Target.explain` puts into words.

    `total_us` adds the first launch, as a profiler would. The first two cycle models did not give it.
    """

    time_us: float
    total_us: NotRequired[float]


@dataclass(frozen=True)
class Built(Generic[Plan]):
    """A compiled candidate, as plain data that can be sent to another process or machine."""

    binaries: tuple[bytes, ...]
    sources: dict[str, str]
    plan: Plan  # what the target's launcher needs to know
    identity: str  # equal for two builds exactly when they are the same code


@dataclass
class Run:
    """What a checked launch found, beyond its outputs. Only a simulator fills in the estimate and the timeline."""

    faults: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)  # doubts that do not reject the kernel
    estimate: Estimate | None = None
    timeline: list[dict[str, Any]] = field(default_factory=list)
    profile: Any = None  # where the cycles go; it comes with the timeline


# Runs a kernel the given number of times and returns the microseconds per call.
Stopwatch = Callable[[int], float]


class Launcher(ABC):
    """A built kernel, loaded into this process."""

    @abstractmethod
    def call(self, rows: int, arrays: Sequence[np.ndarray], threads: int | None = None) -> None:
        """Run on a user's contiguous arrays, inputs first."""

    def check(self, rows: int, buffers: Sequence[Guarded], analyse: bool = False, timeline: bool = False) -> Run:
        """Run once for verification. `analyse` asks for whatever slower analysis the target has."""
        self.call(rows, [buffer.array for buffer in buffers])
        return Run()

    def rows_to_hold(self, workload: Workload) -> HeldRows:
        """Choose where a check's rows lie in a batch that is too large to hold."""
        require_bytes(workload, sum(tensor.nbytes for tensor in workload.signature.tensors))
        return HeldRows.within(
            workload, [range(workload.rows)], range(0, workload.rows, -(-workload.rows // _HELD_STRETCHES))[1:]
        )

    def stopwatch(self, inputs: Sequence[np.ndarray]) -> Stopwatch:
        raise TypeError("this target's times are estimated, not measured")

    def close(self) -> None:  # noqa: B027 - most launchers hold nothing
        """Give back what the launcher holds on a device."""


@dataclass(frozen=True)
class Target(ABC):
    """A compiler and something that runs its output. Instances are sent to workers, so they hold only plain data."""

    name: ClassVar[str]
    compiler: ClassVar[str] = "TVM"
    auto_rank: ClassVar[int]  # `auto` tries the lowest first
    time_kind: ClassVar[Literal["measured", "estimated"]]
    default_trials: ClassVar[int]
    family: ClassVar[str]  # targets of one family share knobs, and so learn from each other's trials
    non_finite: ClassVar[bool] = False  # whether -inf and NaN logits lie in its domain
    any_rows: ClassVar[bool] = False  # whether the row count is a run-time argument even of a fixed shape's kernel
    slack: ClassVar[int] = 0  # the bytes past a buffer's end that a correct kernel may touch
    on_host_cores: ClassVar[bool] = False  # whether what is timed runs on this process's own threads
    checks_alone: ClassVar[bool] = False  # whether even an untimed run needs the device to itself
    takes_chip: ClassVar[bool] = False
    launch_knobs: ClassVar[tuple[str, ...]] = ()  # those that change how a kernel is launched, but not its code
    ray_resource: ClassVar[str | None] = None  # what Ray calls the device, if that is not the node's processor
    # Raised with each change to the yardstick or the cycle model. Times of different versions are never compared.
    timing_version: ClassVar[int] = 1

    device: str

    @classmethod
    @abstractmethod
    def locate(cls, device_ids: Sequence[int] = (), chip: str | None = None) -> Self:
        """Return this machine's instance, setting up its toolchain, or raise `ToolchainError` with the remedy."""

    @classmethod
    def why_absent(cls) -> str | None:
        """Say why this machine plainly lacks the target, without setting anything up."""
        return None

    @classmethod
    def is_set_up(cls) -> bool:
        """Whether `locate` would get by without a download."""
        return True

    @classmethod
    def read_chip(cls, name: str) -> str:
        """Return the chip that a user's name spells, or raise `InputError`. Nothing is set up."""
        raise InputError(f"{cls.name} takes no chip")

    @property
    def chip_option(self) -> str | None:
        """The `chip` with which `locate` finds this instance again, if it needs one."""
        return None

    @property
    def saturates(self) -> bool:
        """Whether overflow gives the largest finite value, and NaN gives 0, in place of IEEE's results."""
        return False

    @abstractmethod
    def require_support(self, workload: Workload) -> None:
        """Raise `InputError` for a workload that no config could serve."""

    @abstractmethod
    def space(self, workload: Workload, workers: Workers | None = None, file: Path | None = None) -> Space:
        """Return the tuning space. Without `workers` it is only good for checking configs, not for searching."""

    @abstractmethod
    def pricing(self, workload: Workload, config: Config) -> Pricing:
        """What operations cost under a config like this one, for the search over formulas."""

    @abstractmethod
    def build_job(self, workload: Workload, config: Config) -> Job[Built]:
        """Two configs that give equal jobs are built once."""

    @abstractmethod
    def launcher(self, workload: Workload, config: Config, built: Built) -> Launcher: ...

    @abstractmethod
    def export(self, workload: Workload, config: Config, built: Built) -> dict[str, str | bytes]:
        """Return the files, by name, with which the kernel can be used without Veritune."""

    @abstractmethod
    def toolchain_fingerprint(self) -> dict[str, str]:
        """Name the "compiler", and any other tool from outside that shapes a kernel."""

    @classmethod
    def explain(cls, estimate: Estimate) -> dict[str, str]:
        """The working behind an estimate, as labels and values."""
        return {}

    @classmethod
    def baseline_name(cls, config: Config) -> str:
        """Say in words what one of the space's baselines is."""
        return OUR_DEFAULT

    def domain(self, workload: Workload, config: Config) -> Domain:
        """The logits that this config's kernel is right for."""
        return Domain.ANY if self.non_finite else Domain.HALF_RANGE

    def maker(self, workload: Workload, config: Config) -> str:
        """Who chooses the instructions of a graph's kernel, and so is blamed if they are wrong."""
        return "Veritune"

    def code(self, config: Config, built: Built) -> str:
        """Equal for two candidates exactly when they are the same kernel, launched in the same way."""
        return digest(built.identity, {name: config[name] for name in self.launch_knobs})

    def resembles(self, device: str) -> bool:
        """Whether a config tuned on that device is likely to suit this one."""
        return True

    def reference_stopwatch(self, workload: Workload, config: Config) -> Stopwatch | None:
        """Inside a job: fixed work, against which a measured time can be judged on a machine whose speed drifts."""
        return None

    def shortlist_target(self) -> "Target | None":
        """A cheaper target whose best configs are worth trying first."""
        return None

    def fingerprint(self, workload: Workload) -> dict[str, str]:
        """Keys what can be thrown away: cached kernels and resumable trials. A record follows `code` instead."""
        program = workload.op.fingerprint(workload)
        return self.toolchain_fingerprint() | {
            "program": digest(program, workload.kernel_file.texts) if workload.kernel_file else program,
            "veritune": source_digest(*_DECISIVE_SOURCE),
        }
