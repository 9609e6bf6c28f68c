"""A user's own CCE source. Its knobs are its macros, and the blocks of its launch."""

from pathlib import Path

from veritune.errors import InputError
from veritune.search.space import Config, Space
from veritune.targets.ascend import knobs
from veritune.targets.ascend.cce import FIRST_LINE, entry_point, parameters, sign_of_ascend_c
from veritune.targets.ascend.program import AscendPlan, KernelLaunch
from veritune.targets.ascend.sources.user_kernel import C_TYPES, UserKernelSource
from veritune.workers.local import Workers


class CceSource(UserKernelSource):
    def space(self, workers: Workers | None, file: Path | None) -> Space:
        if name := sign_of_ascend_c(knobs.code_of(self.file.sources)):
            raise InputError(f"{self.file.path} is Ascend C (it uses {name}), not CCE: give it with --ascendc")
        return super().space(workers, file)

    def build(self, config: Config) -> tuple[AscendPlan, dict[str, str]]:
        # The blocks are the launch's alone, since the file's own launcher is never called.
        macros = {name: value for name, value in config.items() if name != knobs.BLOCK_DIM}
        prologue, sources = knobs.applied(self.file.sources, macros)
        text = (prologue and prologue + FIRST_LINE) + sources.texts[sources.kernel]
        narrows_ids = not any(each.kind == "int64_t" and not each.is_scalar for each in parameters(text))
        c_types = C_TYPES | ({"int64": "int32_t"} if narrows_ids else {})
        arguments, numbers = self.arguments(entry_point(text)[0], parameters(text), c_types, {})
        written = [tensor.name for tensor in self.workload.signature.outputs]
        step = KernelLaunch(text, int(config[knobs.BLOCK_DIM]), arguments, written, scalars=numbers)
        return AscendPlan([step], narrows_ids=narrows_ids), {}
