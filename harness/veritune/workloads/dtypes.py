"""The one table of the types that tensors can have."""

import re
from collections.abc import Iterable

import ml_dtypes  # noqa: F401 - it teaches NumPy the name "bfloat16"
import numpy as np

from veritune.support import parsing

# Each type, with the other names that people give it.
DTYPES = {
    "float16": ("fp16", "f16", "half"),
    "bfloat16": ("bf16",),
    "float32": ("fp32", "f32", "float", "single"),
    "int32": ("i32", "int"),
    "int64": ("i64", "long"),
}
FLOATS = ("float16", "bfloat16", "float32")


def name_of(value: object) -> str:
    """Return our name for a type that is given by any name, or as NumPy's or PyTorch's."""
    if isinstance(value, type) and issubclass(value, np.generic):
        value = np.dtype(value)
    name = re.sub(r"^(np|numpy|torch)\.", "", str(value))
    return next((own for own, spellings in DTYPES.items() if parsing.key(name) in spellings), name)


def read(value: object, what: str, allowed: Iterable[str]) -> str:
    return parsing.choice(name_of(value), what, allowed)
