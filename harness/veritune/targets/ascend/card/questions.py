"""What Huawei's documents leave open and the simulator assumes. Each is a small kernel, to run on a card and on it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from veritune.targets.ascend.card import toolkit
from veritune.targets.ascend.card.kernels import Kernels
from veritune.targets.ascend.card.session import Session
from veritune.targets.ascend.chips.chip import Chip
from veritune.targets.ascend.chips.dialect import adapt
from veritune.targets.ascend.program import KernelLaunch
from veritune.targets.ascend.sim import simulator

_LANES = 256
_EVERY_LANE = "4, 1, 1, 8, 8"
_KERNEL = """#ifndef __aicore__
#define __aicore__ [aicore]
#endif
extern "C" __global__ __aicore__ void question(__gm__ float* given, __gm__ float* result) {
  __ubuf__ float* x = (__ubuf__ float *)(0);
  __ubuf__ float* y = (__ubuf__ float *)(2048);
  __ubuf__ half* h = (__ubuf__ half *)(4096);
  set_vector_mask((uint64_t)-1, (uint64_t)-1);
  copy_gm_to_ubuf(x, given, 0, 1, 32, 0, 0);
  pipe_barrier(PIPE_ALL);
STEPS
  copy_ubuf_to_gm(result, y, 0, 1, 32, 0, 0);
  pipe_barrier(PIPE_ALL);
}
"""


@dataclass(frozen=True)
class Question:
    """The `steps` take the float32 values `given` from x to y. `answer` puts y into words."""

    steps: Sequence[str]
    given: np.ndarray
    answer: Callable[[np.ndarray, np.ndarray], str]

    def kernel(self, chip: Chip) -> KernelLaunch:
        steps = "\n".join(f"  {step};\n  pipe_barrier(PIPE_ALL);" for step in self.steps)
        return KernelLaunch(adapt(_KERNEL.replace("STEPS", steps), chip.arch), 1, ["given", "result"], ["result"])

    @property
    def inputs(self) -> np.ndarray:
        return np.resize(self.given.astype(np.float32), _LANES)


def _unchanged(given: np.ndarray, found: np.ndarray) -> str:
    wrong = np.count_nonzero(found != given)
    return f"{wrong} of {given.size} values are wrong" if wrong else "right"


def _accuracy(function: Callable[[np.ndarray], np.ndarray]) -> Callable[[np.ndarray, np.ndarray], str]:
    def answer(given: np.ndarray, found: np.ndarray) -> str:
        exact = function(given.astype(np.float64))
        worst = np.max(np.abs(found - exact) / np.spacing(np.abs(exact).astype(np.float32)))
        return f"within {np.ceil(worst):,.0f} ulp"

    return answer


def _edge(steps: Sequence[str], *values: float) -> Question:
    def answer(given: np.ndarray, found: np.ndarray) -> str:
        return ", ".join(f"{given[lane]:g} gives {found[lane]:g}" for lane in range(len(values)))

    return Question(steps, np.array(values), answer)


def _narrow(to: str, source: str) -> str:
    return f"vconv_f322f16((__ubuf__ half *){to}, {source}, 4, 1, 1, 4, 8)"


def _widen(to: str, source: str, repeats: int = 4) -> str:
    return f"vconv_f162f32({to}, (__ubuf__ half *){source}, {repeats}, 1, 1, 8, 4)"


_WHOLE_NUMBERS = np.arange(1, _LANES + 1)
_POSITIVE = np.geomspace(1e-30, 1e30, _LANES)
QUESTIONS = {
    "narrowing in place": Question([_narrow("x", "x"), _widen("y", "x")], _WHOLE_NUMBERS, _unchanged),
    # Only one repeat can widen in place, since it overwrites the next one's source.
    "widening in place": Question(
        [_narrow("y", "x"), _widen("y", "y", 1)],
        _WHOLE_NUMBERS,
        lambda given, found: _unchanged(given[:64], found[:64]),
    ),
    "accuracy of vexp": Question([f"vexp(y, x, {_EVERY_LANE})"], np.linspace(-87, 88, _LANES), _accuracy(np.exp)),
    "accuracy of vln": Question([f"vln(y, x, {_EVERY_LANE})"], _POSITIVE, _accuracy(np.log)),
    "accuracy of vln near 1": Question(
        [f"vln(y, x, {_EVERY_LANE})"], 1 + np.geomspace(1e-6, 0.5, _LANES) * (-1) ** _WHOLE_NUMBERS, _accuracy(np.log)
    ),
    "accuracy of vrec": Question([f"vrec(y, x, {_EVERY_LANE})"], _POSITIVE, _accuracy(np.reciprocal)),
    "accuracy of vrsqrt": Question([f"vrsqrt(y, x, {_EVERY_LANE})"], _POSITIVE, _accuracy(lambda x: x**-0.5)),
    "overflow in float32, of x * x": _edge(["vmul(y, x, x, 4, 1, 1, 1, 8, 8, 8)"], 1e30, -np.inf, np.nan, 1e-20),
    "overflow in float16": _edge([_narrow("h", "x"), _widen("y", "h")], 1e5, -np.inf, np.nan, 1e-6),
    "x - x": _edge(["vsub(y, x, x, 4, 1, 1, 1, 8, 8, 8)"], np.inf),
    "the ends of vexp": _edge([f"vexp(y, x, {_EVERY_LANE})"], -np.inf, -1e30, -100, 100),
    "the ends of vln": _edge([f"vln(y, x, {_EVERY_LANE})"], 0, -1, 1e-40),
}


def compile_for_card(name: str, chip: Chip) -> bytes:
    """Inside a job."""
    return toolkit.compile_kernel(QUESTIONS[name].kernel(chip), chip.arch)


def run_on_card(name: str, chip: Chip, device_ids: tuple[int, ...]) -> np.ndarray:
    """Inside a job."""
    question, found = QUESTIONS[name], np.zeros(_LANES, np.float32)
    steps = [question.kernel(chip)]
    kernels, session = Kernels([compile_for_card(name, chip)], steps), Session(device_ids, exclusive=True)
    arrays = {"given": question.inputs, "result": found}
    session.round_trip(lambda addresses: kernels.enqueue(steps, addresses, session.stream), arrays, ["result"])
    return found


def run_on_simulator(name: str, chip: Chip) -> np.ndarray:
    question, found = QUESTIONS[name], np.zeros(_LANES, np.float32)
    simulator.run(question.kernel(chip), chip, {"given": question.inputs, "result": found})
    return found
