"""How times and estimates are put into words, wherever they are shown."""

from typing import Any


def duration(microseconds: float | None, kind: str | None = None) -> str:
    """An estimate always says that it is one."""
    if microseconds is None:
        return "-"
    text = f"{microseconds / 1000:,.2f} ms" if microseconds >= 10_000 else f"{microseconds:,.1f} us"
    text = f"{microseconds:.2g} us" if microseconds < 1 else text
    return f"{text} (estimated)" if kind == "estimated" else text


def ratio(value: float | None) -> str:
    return "-" if value is None else f"{value:.2f}x"


def change(value: float | None) -> str:
    return "-" if value is None else f"{value - 1:+.0%}"


def counts(tally: dict[str, int]) -> str:
    return ", ".join(f"{count:,} {name.replace('_', ' ')}" for name, count in tally.items() if count) or "none"


def estimate_lines(estimate: dict[str, Any]) -> list[tuple[str, str]]:
    """The cycle model's working, as labels and values."""
    pipes = ", ".join(f"{pipe} {cycles:,}" for pipe, cycles in estimate["pipe_cycles"].items())
    floor = duration(estimate["bandwidth_floor_us"])
    return [
        ("cycles", f"{estimate['cycles']:,} (estimated), blockDim {' + '.join(map(str, estimate['blocks']))}"),
        ("per pipe", f"{pipes} busy cycles on the slowest core; the bottleneck is {estimate['bottleneck']}"),
        ("floor", f"{estimate['times_floor']:g} times the bandwidth floor of {floor}"),
        ("counts", counts(estimate["counts"]).replace("dmas", "DMAs")),
    ]
