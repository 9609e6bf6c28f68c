"""The record that every candidate ends as."""

from typing import Any, Literal

from pydantic import BaseModel

from veritune.search.space import Config

Status = Literal["ok", "wrong", "build_failed", "crashed", "timed_out"]
STATUSES: tuple[Status, ...] = ("ok", "wrong", "build_failed", "crashed", "timed_out")


class Trial(BaseModel):
    """Only an `ok` trial has a time. `code` is the same for candidates that compiled to the same kernel."""

    config: Config
    status: Status
    time_us: float | None = None
    cause: str = ""
    code: str = ""
    estimate: dict[str, Any] | None = None
    seconds: float = 0.0
