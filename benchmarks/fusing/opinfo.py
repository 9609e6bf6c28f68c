"""PyTorch's own OpInfo samples through `fuse`, for each operation that the manual lists: values and gradients.

    python -m benchmarks.fusing.opinfo [--samples N] [--built] [OP ...]

Both its samples and its reference inputs are run, in float32 and bfloat16, and each once more with extremal values.
A kernel takes seconds to verify, so without `--built` NumPy computes the kernels' graphs.
"""

import argparse
import math
import random
import warnings
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from functools import cache
from typing import Any
from unittest import mock

import torch
from torch import Tensor
from torch.utils._pytree import tree_flatten, tree_leaves, tree_unflatten

import veritune.torch
from benchmarks.fusing.interpreter import interpret, kernels_at_any_size
from veritune.torch import calls, kernels

_FUNCTIONAL = """
relu relu6 elu selu celu gelu silu mish leaky_relu prelu hardtanh hardsigmoid hardswish hardshrink softshrink softplus
softsign tanhshrink logsigmoid threshold glu softmin normalize layer_norm group_norm instance_norm rms_norm one_hot
cross_entropy nll_loss binary_cross_entropy binary_cross_entropy_with_logits mse_loss l1_loss smooth_l1_loss huber_loss
kl_div soft_margin_loss poisson_nll_loss gaussian_nll_loss hinge_embedding_loss margin_ranking_loss
cosine_embedding_loss multilabel_soft_margin_loss triplet_margin_loss cosine_similarity pairwise_distance
"""
_PLAIN = """
add sub rsub mul div true_divide floor_divide neg abs reciprocal square pow __rpow__ sqrt rsqrt exp expm1 log log1p log2
log10 xlogy logit logaddexp sin cos tan atan atan2 tanh erf sigmoid floor ceil trunc round frac sign sgn lt le gt ge eq
ne isnan isinf logical_not logical_and logical_or logical_xor where clamp clamp_min clamp_max maximum minimum
masked_fill nan_to_num lerp addcmul addcdiv float half bfloat16 long int bool sum mean var std var_mean max min amax
amin argmax argmin prod any all count_nonzero logsumexp softmax log_softmax linalg.vector_norm gather scatter select
narrow unbind chunk split cat stack
"""
OPERATIONS = [*_PLAIN.split(), *(f"nn.functional.{name}" for name in _FUNCTIONAL.split())]
DTYPES = (torch.float32, torch.bfloat16)
_TOLERANCES = {torch.float32: 1e-4, torch.bfloat16: 3e-2}  # of an element, plus of its tensor's largest
_MOST_ROUNDING = 0.25
_EXTREMAL = (0.0, -0.0, 1e-40, 1e10, -1e30, math.inf, -math.inf, math.nan)


@cache
def _infos() -> list[Any]:
    from torch.testing._internal.common_methods_invocations import op_db

    return list(op_db)


def samples(name: str, dtype: torch.dtype, most: int | None) -> Iterator[tuple[Any, Any]]:
    """Yield an operation's OpInfo with each of its samples, or with a seeded choice of them."""
    torch.manual_seed(0)
    found = []
    for info in _infos():
        if info.name == name and (dtype in info.supported_dtypes("cpu") or name.endswith("one_hot")):
            own = dtype if dtype in info.supported_dtypes("cpu") else torch.int64
            learns = info.supports_autograd and own in info.supported_backward_dtypes("cpu")
            try:
                drawn = list(info.reference_inputs("cpu", own, requires_grad=learns))
            except ValueError:  # some reference inputs cannot be made with gradients
                drawn = [*info.sample_inputs("cpu", own, requires_grad=learns), *info.reference_inputs("cpu", own)]
            found += [(info, sample) for sample in drawn]
    yield from found if most is None else random.Random(f"{name} {dtype}").sample(found, min(most, len(found)))


def verdict(info: Any, sample: Any, dtype: torch.dtype) -> str:
    """Return "kernel" or "PyTorch" if `fuse` gives PyTorch's results, and else what went wrong."""
    leaves, structure = tree_flatten((sample.input, sample.args, sample.kwargs))
    places = [at for at, x in enumerate(leaves) if isinstance(x, Tensor)]
    constants = [None if at in places else x for at, x in enumerate(leaves)]

    def call(*tensors: Tensor) -> Any:
        given = dict(zip(places, tensors, strict=True))
        first, args, kwargs = tree_unflatten([given.get(at, x) for at, x in enumerate(constants)], structure)
        return operation(first, *args, **kwargs)

    operation, fused, tensors = info.op, veritune.torch.fuse(call), [leaves[at] for at in places]
    with mock.patch.object(calls, "_counts", Counter()), warnings.catch_warnings(action="ignore"):
        for inputs in (tensors, list(map(_with_extremal_values, tensors))):
            try:
                right = _outcome(call, inputs)
            except (RuntimeError, ValueError, IndexError):
                continue
            precise = cache(lambda inputs=inputs: _outcome(call, [_in_float64(x) for x in inputs]))
            pairs = enumerate(zip(_outcome(fused, inputs), right, strict=True))
            if not all(_is_close(*pair, _TOLERANCES[dtype]) or _is_closer(*pair, precise()[at]) for at, pair in pairs):
                return "DIFFERS"
        report = veritune.torch.report()
    faults = [entry["why"] for entry in report if "a fault of" in entry["why"] or "no kernel passed" in entry["why"]]
    return faults[0] if faults else "kernel" if any(entry["kernel"] for entry in report) else "PyTorch"


def _with_extremal_values(x: Tensor) -> Tensor:
    changed = x.detach().clone()
    if x.is_floating_point() and x.numel() > 1:
        changed[(0,) * x.dim()] = random.Random(x.numel()).choice(_EXTREMAL)
    return changed.requires_grad_(x.requires_grad)


def _outcome(function: Callable[..., Any], inputs: Sequence[Tensor]) -> list[Any]:
    results = tree_leaves(function(*inputs))
    roots, learned = [x for x in results if x.requires_grad], [x for x in inputs if x.requires_grad]
    upstreams = [torch.linspace(1, 2, x.numel()).view(x.shape).to(x.dtype) for x in roots]
    gradients = torch.autograd.grad(roots, learned, upstreams, allow_unused=True) if roots else ()
    return [*results, *gradients]


def _is_close(ours: Tensor | None, theirs: Tensor | None, tolerance: float) -> bool:
    if ours is None or theirs is None:
        return ours is theirs
    if (ours.shape, ours.dtype) != (theirs.shape, theirs.dtype) or not theirs.is_floating_point():
        return ours.dtype == theirs.dtype and bool(((ours == theirs) | (ours.isnan() & theirs.isnan())).all())
    peak = theirs.detach().nan_to_num(0, 0, 0).abs().max().item() if theirs.numel() else 0
    return torch.allclose(ours.double(), theirs.double(), tolerance, tolerance * max(peak / 10, 0.1), equal_nan=True)


def _is_closer(ours: Tensor | None, theirs: Tensor | None, precise: Tensor) -> bool:
    """Whether they differ only by PyTorch's own rounding errors: by little, and with ours nearer to float64."""
    if ours is None or theirs is None or not _is_close(ours, theirs, _MOST_ROUNDING):
        return False
    our_error, their_error = ((x.double() - precise).nan_to_num(0, 0, 0).abs().max() for x in (ours, theirs))
    return bool(our_error <= their_error)


def _in_float64(x: Tensor) -> Tensor:
    return x.detach().double().requires_grad_(x.requires_grad) if x.is_floating_point() else x


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--samples", type=int, help="a seeded choice of so many, for each operation and type")
    parser.add_argument("--built", action="store_true", help="build and run the real kernels")
    parser.add_argument("operations", nargs="*", default=OPERATIONS)
    options = parser.parse_args()
    counts = Counter[str]()
    with kernels_at_any_size(), nullcontext() if options.built else mock.patch.object(kernels, "run", interpret):
        for name in options.operations:
            for dtype in DTYPES:
                for info, sample in samples(name, dtype, options.samples):
                    found = verdict(info, sample, dtype)
                    counts[found.partition(":")[0].partition(" (")[0]] += 1
                    if found not in ("kernel", "PyTorch"):
                        print(f"{name}, {dtype}: {found}: {sample.summary()}", flush=True)
    print(", ".join(f"{kind}: {count}" for kind, count in counts.most_common()))


if __name__ == "__main__":
    main()
