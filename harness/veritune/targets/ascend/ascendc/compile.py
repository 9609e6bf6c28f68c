"""Compile a kernel's text for the simulator, against our own kernel_operator.h."""

from pathlib import Path

from veritune.targets.ascend.ascendc.errors import compile_error
from veritune.targets.ascend.cce import entry_name, parameters
from veritune.targets.ascend.chips.chip import Chip
from veritune.targets.ascend.preprocessor import first_error
from veritune.targets.ascend.program import KernelLaunch
from veritune.targets.ascend.sim import source

# The instrumentation of the address sanitizer hands the simulator each access through a plain pointer.
_FLAGS = [f"-I{Path(__file__).with_name('include')}", "-fsanitize=kernel-address", "-DVT_PLAIN_POINTERS"]


def compile_kernel(step: KernelLaunch, chip: Chip) -> bytes:
    assert step.listing
    arguments = ", ".join(
        f"*({each.kind}*)vt_scalar_argument({number})" if each.is_scalar else f"vt::base + at[{number}]"
        for number, each in enumerate(parameters(step.cce))
    )
    block = f"vt::start_block({int(step.auto_sync)}); {entry_name(step.cce)}({arguments});"
    unit = f'#line 1 "kernel.cce"\n{step.cce}extern "C" void {source.ENTRY}(const int64_t* at) {{ {block} }}\n'
    library = source.compile_unit(f'{source.declarations(chip)}#include "kernel_operator.h"\n', unit, _FLAGS)
    if isinstance(library, str):
        place, cause = first_error(library, r"kernel\.cce")
        line = int(place.partition(":")[2] or 0)
        raise compile_error(step.listing.place(line), cause, library)
    return library
