"""How times, counts and flags are put into words, wherever they are shown."""

import json
import shlex


def duration(microseconds: float | None, kind: str | None = None, total: float | None = None) -> str:
    """An estimate always says that it is one. Its `total` has the first launch too."""
    if microseconds is None:
        return "-"
    text = f"{microseconds / 1000:,.2f} ms" if microseconds >= 10_000 else f"{microseconds:,.1f} us"
    text = f"{microseconds:.2g} us" if microseconds < 1 else text
    text = f"{text} (estimated)" if kind == "estimated" else text
    return text if total is None else f"{text}, {duration(total)} with the launch"


def durations(first: float, second: float, kind: str | None = None) -> tuple[str, str]:
    """Two times, with as many digits as it takes to tell them apart."""
    texts, decimals = (duration(first, kind), duration(second, kind)), 1
    while texts[0] == texts[1] and first != second:
        decimals, ending = decimals + 1, " (estimated)" * (kind == "estimated")
        texts = f"{first:,.{decimals}f} us{ending}", f"{second:,.{decimals}f} us{ending}"
    return texts


def ratio(value: float | None) -> str:
    return "-" if value is None else f"{value:.2f}x"


def change(value: float | None) -> str:
    if value is None:
        return "-"
    return f"{value - 1:+.1%}" if 0.0005 <= abs(value - 1) < 0.01 else f"{value - 1:+.0%}"


def flag(name: str) -> str:
    return f"--{name.replace('_', '-')}"


def flags(**values: object) -> str:
    """The flags of a command that can be pasted into a shell. One whose value is None is left out."""
    words = []
    for name, value in values.items():
        if isinstance(value, bool):
            words.append(flag(name if value else f"no_{name}"))
        elif value is not None:
            words += [flag(name), json.dumps(value, separators=(",", ":")) if isinstance(value, dict) else str(value)]
    return shlex.join(words)


def counts(tally: dict[str, int]) -> str:
    return ", ".join(f"{count:,} {name.replace('_', ' ')}" for name, count in tally.items() if count) or "none"
