"""Build a DSL function with AKG's polyhedral schedulers. Exports embed this file, so it imports nothing of ours."""

import os
import re
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

ONLY_SOURCE = "csim"  # the mode in which AKG emits the source, and does not call ccec


class Graph(NamedTuple):
    """AKG's tensors, and the attrs to build them with."""

    inputs: list[Any]
    outputs: list[Any]
    attrs: dict[str, Any]

    def with_attrs(self, attrs: dict[str, Any]) -> "Graph":
        """An empty `dim` is left out, which leaves the tiling to AKG."""
        joined = {**self.attrs, **attrs}
        return self._replace(attrs={name: value for name, value in joined.items() if name != "dim" or value})

    def schedule(self) -> Any:
        import akg

        return akg.tvm.create_schedule([output.op for output in self.outputs])

    def emit(self, name: str) -> tuple[str, int]:
        """Return the CCE source and its blockDim."""
        import akg

        emitted = []

        def capture(code: str, block_dim: int = 1, *_: object) -> str:
            emitted.append((code, max(1, int(block_dim))))
            return code

        os.environ["RUNTIME_MODE"] = ONLY_SOURCE
        akg.tvm.register_func("tvm_callback_cce_postproc", capture, override=True)
        akg.build(self.schedule(), self.inputs + self.outputs, "cce", name=name, attrs=self.attrs, polyhedral=True)
        return emitted[-1]


def traced(function: Callable[..., Any], inputs: Sequence[tuple[str, tuple[int, ...], str]]) -> Graph:
    """Call it on a placeholder for each (name, shape, dtype). It returns tensors, with or without a dict of attrs."""
    import akg

    # Under any mode without "cloud" in it, `akg.lang` writes for the 310, and so takes a float32 exp in float16.
    os.environ["RUNTIME_MODE"] = "compile_cloud"
    tensors = [akg.tvm.placeholder(shape, dtype, "in_" + re.sub(r"\W", "_", name)) for name, shape, dtype in inputs]
    returned = _flattened(function(*tensors))
    attrs = {key: value for part in returned if isinstance(part, dict) for key, value in part.items()}
    return Graph(tensors, [part for part in returned if hasattr(part, "op")], attrs)


def _flattened(value: Any) -> list[Any]:
    return [part for item in value for part in _flattened(item)] if isinstance(value, (list, tuple)) else [value]
