"""The Ascend targets. Each is a chip from `chips/`, a kernel from `sources/`, and a runner: `card/` or `sim/`."""

from veritune.targets.ascend.card.target import Ascend
from veritune.targets.ascend.sim.target import AscendSim

TARGETS = (Ascend, AscendSim)
