"""The one table of the types that tensors can have."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

import ml_dtypes
import numpy as np

from veritune.support import parsing


@dataclass(frozen=True)
class Dtype:
    """`spellings` are the other names that people give it."""

    numpy: type
    spellings: tuple[str, ...]
    is_float: bool


# Importing ml_dtypes also teaches NumPy the name "bfloat16".
DTYPES = {
    "float16": Dtype(np.float16, ("fp16", "f16", "half"), is_float=True),
    "bfloat16": Dtype(ml_dtypes.bfloat16, ("bf16",), is_float=True),
    "float32": Dtype(np.float32, ("fp32", "f32", "float", "single"), is_float=True),
    "int32": Dtype(np.int32, ("i32", "int"), is_float=False),
    "int64": Dtype(np.int64, ("i64", "long"), is_float=False),
}
FLOATS = tuple(name for name, dtype in DTYPES.items() if dtype.is_float)


def read(value: object, what: str, allowed: Iterable[str]) -> str:
    """Return the one of `allowed` that a name, a NumPy type or a PyTorch type stands for."""
    if isinstance(value, type) and issubclass(value, np.generic):
        value = np.dtype(value)
    aliases = {spelling: name for name, dtype in DTYPES.items() for spelling in dtype.spellings}
    return parsing.choice(re.sub(r"^(np|numpy|torch)\.", "", str(value)), what, allowed, aliases)
