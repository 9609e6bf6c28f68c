"""The stored formats. Each carries a version, and a release must open every version before its own."""

import json
from collections.abc import Iterable
from datetime import UTC, datetime
from pathlib import Path
from typing import ClassVar, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from veritune import targets
from veritune.errors import InputError, StoreError
from veritune.forms.safety import UnsafeFormError
from veritune.lang.formula import FORMULA, WRITTEN
from veritune.measure.timing import Timing
from veritune.measure.trial import first_launch_us
from veritune.search.space import Config, Space, describe
from veritune.support import formatting
from veritune.support.files import reading
from veritune.targets.base import OUR_DEFAULT, Estimate, Target
from veritune.workloads.options import LANGUAGES
from veritune.workloads.workload import title


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")


def doubts(warnings: Iterable[str]) -> int:
    """Count the kinds of warning. A kernel with fewer beats one with more, whatever their times.

    Some, such as a narrowed check, hold for all the candidates of a search, so having none would be too blunt a rule.
    """
    return len({warning.partition(":")[0] for warning in warnings})


def describe_applying(config: Config, applying: list[str] | None) -> str:
    """Version 1 did not note which knobs apply, so all of its knobs are shown."""
    return describe({name: value for name, value in config.items() if name in (applying or config)})


def with_current_names(config: Config, target: str) -> Config:
    """Rename the two Ascend layouts that early releases stored as `rows` and `classes`."""
    renamed = {"rows": "plain", "classes": "transposed"}.get(str(config.get("layout")))
    return config | {"layout": renamed} if renamed and target.startswith("ascend") else config


class Versioned(BaseModel):
    VERSION: ClassVar[int] = 1
    model_config = ConfigDict(extra="allow", allow_inf_nan=False)

    version: int = 1

    @classmethod
    def read(cls, path: Path) -> Self | None:
        """Return None if there is no such file."""
        with reading(path):
            return cls.parse(path.read_bytes(), path)
        return None

    @classmethod
    def parse(cls, text: str | bytes, place: object) -> Self:
        """Raise `StoreError`, naming `place`, for what is corrupt or comes from a newer release."""
        try:
            data = json.loads(text)
            version = data["version"]
            if version > cls.VERSION:
                raise StoreError(
                    f"{place} has format version {version}, and this Veritune reads up to {cls.VERSION}: upgrade it. "
                    "The file was left as it is"
                )
            return cls.model_validate(data)
        except (ValueError, KeyError, TypeError, RecursionError) as error:
            raise corrupt(place, error) from None


def corrupt(place: object, error: Exception) -> StoreError:
    cause = f"no {error}" if isinstance(error, KeyError) else str(error)
    if isinstance(error, ValidationError):
        first = error.errors()[0]
        cause = f"{'.'.join(map(str, first['loc']))}: {first['msg']}"
    return StoreError(f"{place} is corrupt ({cause}). It was left as it is: mend it or move it away")


class WorkloadFields(BaseModel):
    """`Workload.to_json`: the op, the shape, the dtype, and whichever options are not at their default."""

    model_config = ConfigDict(extra="allow")

    op: str
    shape: list[int] = Field(min_length=2)
    dtype: str


class Keyed(Versioned):
    """What a stored result is a result of. `op_file` is a user's file, relative to the results folder."""

    workload: WorkloadFields
    op_file: str | None = None
    target: str
    device: str
    chip: str | None = None
    fingerprint: dict[str, str]

    @property
    def title(self) -> str:
        return title(self.workload.model_dump()) + (f" from {self.op_file}" if self.op_file else "")


class Verification(BaseModel):
    rule: str
    input_sets: list[str]
    seeds: list[int]
    skip_rows: list[str] = Field(default_factory=list)
    max_abs_error: float | None


class SearchSummary(BaseModel):
    """`curve` has the number and latency of each trial that beat all before it."""

    seed: int
    trials: dict[str, int]
    rejects: dict[str, int]
    curve: list[tuple[int, float]]


class Gains(BaseModel):
    """The speed-up from the first default to the best config of the written form, and from there to the winner."""

    tiles: float
    formula: float


class Record(Keyed):
    """A saved config, and the time of the kernel that it built.

    Version 1 has no `code`. Before version 3 a config has no `formula`, which `config_in` gives as "written".
    Before version 4, `gains` and the search's curve leave out an estimate's first launch.
    """

    VERSION: ClassVar[int] = 4

    config: Config
    applying: list[str] | None = None  # the knobs that do not rest
    code: str | None = None
    warnings: list[str] = Field(default_factory=list)
    timing_version: int = 1
    time_us: float = Field(gt=0)
    time_kind: Literal["measured", "estimated"]
    spread_us: float | None = None
    yardstick_ratio: float | None = None
    undisturbed_us: float | None = None
    serial_ratio: float | None = None
    estimate: Estimate | None = None
    baseline_config: Config | None = None
    baseline_time_us: float | None = None
    baseline_estimate: Estimate | None = None
    gains: Gains | None = None
    verification: Verification
    search: SearchSummary | None = None
    saved_at: str = Field(default_factory=now)

    @property
    def current_config(self) -> Config:
        return with_current_names(self.config, self.target)

    @property
    def latency_us(self) -> float:
        """The time with the first launch, which gains and slowdowns are reckoned by."""
        return self.timing.latency_us

    @property
    def baseline_latency_us(self) -> float | None:
        return self.baseline_time_us and round(self.baseline_time_us + first_launch_us(self.baseline_estimate), 4)

    @property
    def speed_up(self) -> float | None:
        """The gain over the baseline."""
        return self.baseline_latency_us and self.baseline_latency_us / self.latency_us

    @property
    def gain(self) -> float | None:
        """The gain over our own default config, if it is known."""
        if self.baseline_name == OUR_DEFAULT:
            return self.speed_up
        has_launch = self.version >= 4 or self.time_kind == "measured"
        return self.gains.tiles * self.gains.formula if self.gains and has_launch else None

    @property
    def baseline_name(self) -> str | None:
        if self.baseline_config is None:
            return None
        if any(language in self.workload.model_dump() for language in LANGUAGES):
            return "the file's own settings"
        return targets.known().get(self.target, Target).baseline_name(self.baseline_config)

    @property
    def timing(self) -> Timing:
        ratios = self.yardstick_ratio, self.undisturbed_us, self.serial_ratio
        return Timing(self.time_us, self.spread_us or 0, *ratios, first_launch_us(self.estimate))

    @property
    def described(self) -> str:
        return describe_applying(self.config, self.applying)

    def why_unsafe(self, space: Space) -> str | None:
        """Return a note for the user if the saved form fails where the written formula does not."""
        try:
            for knob in space.knobs:
                if knob.reader and knob.name in self.config:
                    knob.reader(self.config[knob.name])
        except UnsafeFormError as error:
            return f"the written formula is used in place of the saved one, until you tune again, since {error}"
        except InputError:  # it is stale, which `config_in` reports
            pass
        return None

    def config_in(self, space: Space) -> Config:
        """Return the config with newer knobs at rest, and without an unsafe form. Raise `InputError` if it is stale."""
        config = self.current_config
        try:
            if self.why_unsafe(space):
                config = config | {FORMULA: WRITTEN}
                config |= space.adapt(config) or {}  # the written formula may need a smaller tile
            point = space.point(config)
            # The record's own knobs stay in, so that one that has been removed is refused.
            return space.check(config | space.config(space.admit(point) or point))
        except InputError as error:
            raise InputError(f"the saved config no longer exists; tune again: {error}") from None

    @property
    def total_us(self) -> float | None:
        return self.estimate.get("total_us") if self.estimate else None

    def why_not_comparable(self, timing_version: int) -> str | None:
        """Say why the stored time is no baseline for a time taken today, if it is not."""
        if self.timing_version != timing_version:
            method = "cycle model" if self.time_kind == "estimated" else "method of timing"
            return f"the {method} has changed since it was saved (version {self.timing_version}, now {timing_version})"
        if not self.timing.is_steady:
            spread, time = formatting.duration(self.spread_us), formatting.duration(self.time_us)
            return f"it was timed on a disturbed machine (a spread of {spread} around {time})"
        return None
