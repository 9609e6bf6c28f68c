"""The `ascend-sim` target: AKG's CCE source, run on our simulator of its intrinsics. Its times are estimates."""

from veritune.targets.ascend_sim.target import AscendSim

TARGET = AscendSim
