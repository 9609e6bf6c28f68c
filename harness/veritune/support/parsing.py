"""Read values as people type them. Flags, YAML files and the Python API all come through here."""

import math
import numbers
import re
import reprlib
from collections.abc import Iterable, Mapping

from veritune.errors import InputError, unknown

_WHOLE = re.compile(r"[+-]?[0-9]{1,30}(_[0-9]{3})*(\.0*)?")
_BRACKETS = {"(": ")", "[": "]"}


def key(text: object) -> str:
    """Fold letter case, hyphens and spaces, so that `Label-Dtype` is `label_dtype`."""
    return re.sub(r"[-\s]+", "_", str(text).strip().lower())


def choice(value: object, what: str, names: Iterable[str], aliases: Mapping[str, str] | None = None) -> str:
    """Return the one of `names` that `value` spells."""
    by_key = {key(name): name for name in names}
    folded = (aliases or {}).get(key(value), key(value))
    if folded not in by_key:
        raise unknown(what, value, by_key.values())
    return by_key[folded]


def number(value: object, what: str, minimum: float = -math.inf, maximum: float = math.inf) -> float:
    try:
        if isinstance(value, bool) or not isinstance(value, str | numbers.Real):
            raise ValueError
        result = float(value)
    except (ValueError, OverflowError):
        raise InputError(f"{what} must be a number, not {reprlib.repr(value)}") from None
    if not math.isfinite(result):
        raise InputError(f"{what} must be a finite number, not {value}")
    _check_range(result, what, minimum, maximum)
    return result + 0.0  # so that -0.0 and 0.0 are one key


def integer(value: object, what: str, minimum: float = -math.inf, maximum: float = math.inf) -> int:
    text = str(value).strip()
    if not _WHOLE.fullmatch(text):
        raise InputError(f"{what} must be a whole number, not {reprlib.repr(value)}")
    result = int(text.partition(".")[0])
    _check_range(result, what, minimum, maximum)
    return result


def boolean(value: object, what: str) -> bool:
    if key(value) not in ("true", "yes", "on", "false", "no", "off"):
        raise InputError(f"{what} must be true or false, not {reprlib.repr(value)}")
    return key(value) in ("true", "yes", "on")


def shape(value: object) -> tuple[int | None, ...]:
    """Read `[8, 59, 6]`, `(8, 59, 6)`, `8,59,6`, `8 59 6` or `8x59x6`, as text or as a sequence.

    An extent before the last may be left open, as None or "any".
    """
    if isinstance(value, str):
        text = value.strip()
        if text[:1] in _BRACKETS and text[-1:] == _BRACKETS[text[0]]:
            text = text[1:-1].strip()
        parts: list[object] = [*re.split(r"\s*[,xX*\u00d7]\s*|\s+", text.removesuffix(","))]
    else:
        parts = list(value) if isinstance(value, Iterable) else [value]
    try:
        extents = tuple(None if key(part) in ("none", "any") else integer(part, "extent") for part in parts)
    except InputError:
        raise InputError(f"malformed shape {reprlib.repr(value)}: write whole numbers, as in 8,8732,6") from None
    if not 1 <= len(extents) <= 32:
        raise InputError(f"shape {reprlib.repr(value)} needs 1 to 32 axes, with the classes last, as in 8,8732,6")
    if extents[-1] is None:
        raise InputError(f"shape {reprlib.repr(value)} must give the classes, which come last, as in any,6")
    if any(extent is not None and extent < 1 for extent in extents):
        raise InputError(f"shape {extents} is empty: every extent must be at least 1")
    return extents


def device_ids(value: object) -> tuple[int, ...]:
    parts = () if value is None else value if isinstance(value, list | tuple) else str(value).split(",")
    return tuple(dict.fromkeys(integer(part, "a device id", 0, 2**31 - 1) for part in parts))


def _check_range(value: float, what: str, minimum: float, maximum: float) -> None:
    if value < minimum:
        raise InputError(f"{what} must be at least {minimum:g}, not {value:g}")
    if value > maximum:
        raise InputError(f"{what} must be at most {maximum:g}, not {value:g}")
