"""Read a user's `.npz` file of inputs, with arrays of whatever types they were saved in."""

import zipfile
import zlib
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from veritune.errors import InputError
from veritune.lang.operations import Extent
from veritune.workloads.arrays import check_class_ids
from veritune.workloads.dtypes import FLOATS
from veritune.workloads.op import BaseOp, Tensor
from veritune.workloads.workload import Workload

# An .npz file has no name for bfloat16. A dump holds such arrays as float32, and lists them in an array of this name.
BFLOAT16_LIST = "bfloat16_arrays"


def implied_options(path: Path, op: BaseOp, given: Mapping[str, Any]) -> dict[str, Any]:
    """Return the workload's options: those that were `given`, and the file's shape and types for the rest."""
    stated = {name: value for name, value in given.items() if value is not None}
    arguments = op.arguments
    if not arguments:
        return stated
    arrays = _read(path, list(arguments))
    wide = [name for name, argument in arguments.items() if argument.extent == Extent.FULL]
    first_name = next((name for name in wide if name != op.labels), wide[0])
    first = arrays[first_name]
    if first.ndim == 0 or first.size == 0:
        raise InputError(f"{path}: {first_name} has shape {first.shape}, but it needs rows and classes")
    implied = {"shape": first.shape, "dtype": first.dtype.name if first.dtype.name in FLOATS else "float32"}
    # An array of the same type as the first follows it, also where a flag changes that type.
    other_floats = [name for name in FLOATS if name != first.dtype.name]
    for name, argument in arguments.items():
        dtype = arrays[name].dtype.name
        if name == op.labels and arrays[name].size < first.size:
            implied |= {"labels": "index", "label_dtype": "int64" if dtype == "int64" else "int32"}
        elif name == op.labels and stated.get("labels") == "index":
            continue
        elif name == op.labels and dtype in (*other_floats, "int32"):
            implied["label_dtype"] = dtype
        elif argument.extent == Extent.ROWS and argument.dtype is None and dtype in other_floats:
            implied["row_dtype"] = dtype
    return implied | stated


def read_inputs(path: Path, workload: Workload, say: Callable[[str], None] = lambda _: None) -> list[np.ndarray]:
    """Return the op's arguments in the workload's types. `say` is told of each conversion."""
    tensors = workload.signature.inputs
    arrays = _read(path, [tensor.name for tensor in tensors])
    inputs = [_converted(path, arrays[tensor.name], tensor, say) for tensor in tensors]
    try:
        check_class_ids(workload, inputs)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    return inputs


def for_saving(tensors: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Return arrays that any NumPy can load, and that `read_inputs` reads back as they were."""
    widened = {name: array.astype(np.float32) for name, array in tensors.items() if array.dtype.name == "bfloat16"}
    return {**tensors, **widened, **({BFLOAT16_LIST: np.array(list(widened))} if widened else {})}


def _read(path: Path, names: Sequence[str]) -> dict[str, np.ndarray]:
    """Read the arrays of these names, or those that `numpy.savez` numbered. No other is touched."""
    arrays, what = {}, f"{path} as an .npz file"
    try:
        with zipfile.ZipFile(path), np.load(path, allow_pickle=False) as archive:
            widened = list(archive.get(BFLOAT16_LIST, []))
            for position, name in enumerate(names):
                key = name if name in archive.files else f"arr_{position}"
                if key not in archive.files:
                    held = ", ".join(archive.files) or "nothing"
                    raise InputError(f"{path} has no array '{name}'; it needs {', '.join(names)}, and holds {held}")
                what = f"the array '{key}' of {path}"
                array = np.asarray(archive[key])
                if array.dtype == "V2":  # what `numpy.savez` makes of bfloat16
                    array = array.view("bfloat16")
                if array.dtype.kind not in "biuf" and array.dtype.name != "bfloat16":
                    raise InputError(f"{path}: {name} holds {array.dtype}, not real numbers")
                arrays[name] = array.astype("bfloat16") if name in widened else array
    except InputError:
        raise
    except (OSError, ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(f"cannot read {what}: {getattr(error, 'strerror', None) or error}") from None
    return arrays


def _converted(path: Path, array: np.ndarray, tensor: Tensor, say: Callable[[str], None]) -> np.ndarray:
    if np.squeeze(array).shape != tuple(size for size in tensor.shape if size != 1):
        raise InputError(f"{path}: {tensor.name} has shape {array.shape}, but the kernel takes {tensor.shape}")
    with np.errstate(all="ignore"):
        result = np.ascontiguousarray(array, tensor.dtype).reshape(tensor.shape)
        if array.dtype.name == tensor.dtype:
            return result
        before, after = array.astype(np.float64).reshape(tensor.shape), result.astype(np.float64)
    rounded = (before != after) & ~np.isnan(before)
    lost = np.isfinite(before) & np.isinf(after) if tensor.dtype in FLOATS else before != after
    if lost.any():
        at = tuple(map(int, np.argwhere(lost)[0]))
        raise InputError(f"{path}: {tensor.name}{list(at)} is {before[at]:g}, which {tensor.dtype} cannot hold")
    how = f", which rounded {np.count_nonzero(rounded):,} of its values" if rounded.any() else ""
    say(f"{path.name}: converted {tensor.name} from {array.dtype.name} to {tensor.dtype}{how}")
    return result
