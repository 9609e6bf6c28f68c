"""A user's own CCE source. Its knobs are its macros, and the blocks of its launch."""

import re
from pathlib import Path

from veritune.errors import InputError
from veritune.search.space import Config, Space
from veritune.targets.ascend import knobs
from veritune.targets.ascend.cce import FIRST_LINE, entry_name, parameters
from veritune.targets.ascend.program import AscendPlan, KernelLaunch
from veritune.targets.ascend.sources.user_kernel import UserKernelSource
from veritune.workers.local import Workers


class CceSource(UserKernelSource):
    def space(self, workers: Workers | None, file: Path | None) -> Space:
        if sign := re.search(
            r"\b(AscendC|LocalTensor|GlobalTensor|TPipe|TQue|TBuf)\b", knobs.code_of(self.file.sources)
        ):
            raise InputError(f"{self.file.path} is Ascend C (it uses {sign[0]}), not CCE: give it with --ascendc")
        return super().space(workers, file)

    def build(self, config: Config) -> tuple[AscendPlan, dict[str, str]]:
        # The blocks are the launch's alone, since the file's own launcher is never called.
        macros = {name: value for name, value in config.items() if name != knobs.BLOCK_DIM}
        prologue, sources = knobs.applied(self.file.sources, macros)
        text = (prologue and prologue + FIRST_LINE) + sources.texts[sources.kernel]
        narrows_ids = not any(each.kind == "int64_t" and not each.is_scalar for each in parameters(text))
        arguments, numbers = self.arguments(entry_name(text), parameters(text), {}, narrows_ids)
        written = [tensor.name for tensor in self.workload.signature.outputs]
        step = KernelLaunch(text, int(config[knobs.BLOCK_DIM]), arguments, written, scalars=numbers)
        return AscendPlan([step], narrows_ids=narrows_ids), {}
