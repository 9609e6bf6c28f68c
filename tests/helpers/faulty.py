"""A CPU target whose real kernels misbehave on purpose. The `tile` knob chooses how."""

import ctypes
import os
import time
from dataclasses import dataclass

import numpy as np

from veritune.targets.cpu.launcher import CpuLauncher
from veritune.targets.cpu.target import Cpu

SOUND = 0
FAULTS = {
    "hangs": 101,
    "aborts": 102,
    "exhausts memory": 103,
    "returns at once": 104,
    "writes half": 105,
    "adds to the output": 106,
    "overwrites an input": 107,
    "writes past the end": 108,
    "exits quietly": 109,
    "aborts when timed": 110,
}


class _Launcher(CpuLauncher):
    def __init__(self, workload, config, built, cores):
        super().__init__(workload, config, built, cores)
        self.fault = {tile: name for name, tile in FAULTS.items()}.get(config["tile"])

    def call(self, rows, arrays, threads=None):
        before, hoard = arrays[-1].copy(), []
        if self.fault == "hangs":
            time.sleep(3600)
        if self.fault == "aborts":
            os.abort()
        if self.fault == "exits quietly":
            os._exit(0)
        while self.fault == "exhausts memory":
            hoard.append(np.ones(2**22))
        if self.fault != "returns at once":
            super().call(rows // 2 if self.fault == "writes half" else rows, arrays)
        if self.fault == "adds to the output":
            arrays[-1] += before
        if self.fault == "overwrites an input":
            arrays[0].flat[-1] = 1234
        if self.fault == "writes past the end":
            ctypes.memset(arrays[-1].ctypes.data + arrays[-1].nbytes, 0, 4)

    def stopwatch(self, inputs):
        return os.abort() if self.fault == "aborts when timed" else super().stopwatch(inputs)


@dataclass(frozen=True)
class FaultyCpu(Cpu):
    def launcher(self, workload, config, built):
        return _Launcher(workload, config, built, self.cores)
