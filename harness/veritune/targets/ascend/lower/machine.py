"""The operations that the explicit lowering has, and the instruction that each of them becomes."""

from veritune.lang.passes import SPLITTERS
from veritune.lang.rules.rule import Machine
from veritune.search.space import Config
from veritune.targets.ascend.chips.chip import Chip

INSTRUCTIONS = {
    **{"add": "vadd", "sub": "vsub", "below": "vsub", "mul": "vmul", "decay": "vmul", "neg": "vmuls", "div": "vdiv"},
    **{"exp": "vexp", "log": "vln", "sqrt": "vsqrt", "abs": "vabs", "maximum": "vmax", "minimum": "vmin"},
    **{"floor_bits": "vconv_f322s32f", "small_floor": "vconv_f322s32f", "keep": "vand", "inverted": "vnot"},
}
# A tile does these in its layout's own way, mostly with this instruction.
_BY_THE_LAYOUT = {"sum": "vadd", "max": "vmax", "column_sum": "vadd", "spread": "vor"}
_BY_THE_LAYOUT |= dict.fromkeys(SPLITTERS, "vadd")
_BY_THE_SCALAR_UNIT = {"one_hot": "vector_dup", "scatter": "vector_dup"}


def machine(config: Config, chip: Chip) -> Machine:
    """A cost is the cycles of one float32 repeat."""
    is_wide = config["layout"] == "wide"
    names = INSTRUCTIONS | _BY_THE_LAYOUT | (_BY_THE_SCALAR_UNIT if is_wide or config["scatter"] else {})
    costs = {op: chip.per_repeat[name.partition("_f32")[0]][0] for op, name in names.items()}
    if config["layout"] == "flat":  # its rows lie end to end, so it cannot reduce one
        del costs["sum"], costs["max"]
    if config["layout"] == "over_rows":  # a class is a run of its own there
        costs |= {"pick": 0, "placed": costs["mul"]}
    chosen = {knob for knob in ("share_exp", "clamp") if config[knob]}
    if is_wide and config["one_pass"]:
        chosen.add("one_pass")
    return Machine(costs, frozenset({"share_reciprocals", "hoist", *chosen}))
