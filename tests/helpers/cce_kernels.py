"""Run a few lines of CCE on the simulator, with no op around them."""

from dataclasses import dataclass

import numpy as np

from veritune.targets.ascend.chips.chip import find
from veritune.targets.ascend.chips.dialect import C220_START
from veritune.targets.ascend.program import KernelLaunch
from veritune.targets.ascend.sim import simulator
from veritune.workers.job import CandidateError

SIZE = 1024  # the bytes of each of a, b and y
_TYPES = {"f": "float", "h": "half", "i": "int32_t", "u": "uint32_t", "w": "uint16_t", "q": "int64_t"}
_KERNEL = """extern "C" __global__ void k(__gm__ uint8_t* first, __gm__ uint8_t* second, __gm__ uint8_t* out) { START
POINTERS
copy_gm_to_ubuf(fa, first, 0, 1, 32, 0, 0); copy_gm_to_ubuf(fb, second, 0, 1, 32, 0, 0); pipe_barrier(PIPE_ALL);
BODY
pipe_barrier(PIPE_ALL); copy_ubuf_to_gm(out, fy, 0, 1, 32, 0, 0);
}"""


@dataclass
class Result:
    faults: list
    warnings: list
    y: np.ndarray | None = None
    report: simulator.Report | None = None


def run(body, chip="910", a=(0,), b=(0,), dtype="f4", out=None, start=True, **options):
    """`body` starts on line 4. It sees a, b and y as floats (fa), halves (ha) and so on, and `|` is a barrier."""
    chip = find(chip)
    places = zip("aby", range(0, 3 * SIZE, SIZE), strict=True)
    pointers = [f"__ubuf__ {c}* {t}{name} = (__ubuf__ {c}*)({at});" for name, at in places for t, c in _TYPES.items()]
    cce = _KERNEL.replace("START", C220_START * (start and chip.has("set_mask_norm")))
    cce = cce.replace("POINTERS", " ".join(pointers)).replace("BODY", body.replace("|", "pipe_barrier(PIPE_ALL);"))
    step = KernelLaunch(cce, 1, ["first", "second", "out"], ["out"], **options)
    first, second = (np.resize(np.asarray(values, dtype), SIZE // np.dtype(dtype).itemsize) for values in (a, b))
    y = np.zeros(SIZE, np.uint8)
    try:
        report = simulator.run(step, chip, {"first": first, "second": second, "out": y})
    except CandidateError as error:
        return Result([str(error)], [])
    # The last line stores all of y, however little of it the body has written.
    warnings = [str(warning) for warning in report.warnings if warning.line < cce.count("\n")]
    return Result(list(map(str, report.faults)), warnings, y.view(out or dtype), report)


def values(body, chip="910", **given):
    """What a sound kernel leaves in y."""
    result = run(body, chip, **given)
    assert result.faults == result.warnings == []
    return result.y
