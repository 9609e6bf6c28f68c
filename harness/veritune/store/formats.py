"""The stored formats. Each carries a version, and a release must open every version before its own."""

import json
from datetime import UTC, datetime
from typing import ClassVar, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from veritune.errors import StoreError
from veritune.search.space import Config
from veritune.targets.base import Estimate


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")


class Versioned(BaseModel):
    VERSION: ClassVar[int] = 1
    model_config = ConfigDict(extra="allow", allow_inf_nan=False)

    version: int = 1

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
    """What a stored result is a result of."""

    workload: WorkloadFields
    target: str
    device: str
    fingerprint: dict[str, str]


class Verification(BaseModel):
    rule: str
    input_sets: list[str]
    seeds: list[int]
    max_abs_error: float | None


class SearchSummary(BaseModel):
    """`curve` has the number and time of each trial that beat all before it."""

    seed: int
    trials: dict[str, int]
    rejects: dict[str, int]
    curve: list[tuple[int, float]]


class Record(Keyed):
    """A saved config. Its time is also the nightly's baseline."""

    config: Config
    time_us: float = Field(gt=0)
    time_kind: Literal["measured", "estimated"]
    spread_us: float | None = None
    yardstick_ratio: float | None = None
    undisturbed_us: float | None = None
    estimate: Estimate | None = None
    baseline_config: Config | None = None
    baseline_time_us: float | None = None
    baseline_estimate: Estimate | None = None
    verification: Verification
    search: SearchSummary | None = None
    saved_at: str = Field(default_factory=now)

    @property
    def speed_up(self) -> float | None:
        return self.baseline_time_us / self.time_us if self.baseline_time_us else None

    def staleness(self, fingerprint: dict[str, str]) -> str | None:
        """Say what has changed since the record was made, if anything has."""
        changed = [
            name for name in fingerprint | self.fingerprint if fingerprint.get(name) != self.fingerprint.get(name)
        ]
        return f"the {', '.join(changed).replace('_', ' ')} changed since it was saved" if changed else None
