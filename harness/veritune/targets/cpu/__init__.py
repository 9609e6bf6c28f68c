"""The `cpu` target: Apache TVM and LLVM compile explicit vector code, and a small driver threads it."""

from veritune.targets.cpu.target import Cpu

TARGETS = (Cpu,)
