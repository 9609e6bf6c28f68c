"""Export a user's AKG function with its tile, as files that need AKG and not Veritune."""

import os
import re
import sys
from pathlib import Path

from veritune.search.space import Config
from veritune.targets.ascend.akg import export
from veritune.targets.ascend.akg.compiler import kernel_name
from veritune.targets.ascend.akg.users import function
from veritune.targets.ascend.chips.chip import Chip
from veritune.workloads.imports import package_root
from veritune.workloads.workload import Workload


def files(workload: Workload, config: Config, chip: Chip) -> dict[str, str | bytes]:
    op, name, own = workload.op, kernel_name(workload, 0), function.own_tiling(workload, chip)
    search_path = _search_path(op.path, list(op.sources))
    top = Path(os.path.commonpath([*search_path, *(file.parent for file in op.sources)]))

    def copied(path: Path) -> str:
        return (f"{name}_source" / path.relative_to(top)).as_posix()

    script = export.script(
        workload,
        chip,
        name,
        **export.tiled(function.device_inputs(workload), function.attrs_of(config, own.dim), own.key),
        table=own.table,
        own_modules=sorted({"veritune", *re.findall(r"\bveritune[\w.]*", "\n".join(op.sources.values()))}),
        search_path=[copied(folder) for folder in search_path],
        op_file=copied(op.path),
        module_name=".".join(op.path.relative_to(package_root(op.path)).with_suffix("").parts),
        op_name=op.spec.rpartition(":")[2],
        attributes=workload.op_attributes,
    )
    return {f"{name}.py": script, **{copied(file): text for file, text in op.sources.items()}}


def _search_path(op_file: Path, sources: list[Path]) -> list[Path]:
    """The folders from which the op's modules are found."""
    on_path = [Path(entry).resolve() for entry in sys.path if entry]
    holding = [folder for folder in on_path if any(file.is_relative_to(folder) for file in sources)]
    return list(dict.fromkeys([op_file.parent, package_root(op_file), *holding, *map(package_root, sources)]))
