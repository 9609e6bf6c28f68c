"""What explicit kernels use that AKG cannot emit. Exports embed this file."""

import re

# AKG would turn a loop of its own scalar stores into vector instructions, and orders a conditional one wrongly.
# A single repeat of `vnchwconv` would add its strides once, so it gets none.
MACROS = """\
#define PUT(to, index, value) (to)[index] = (value)
#define PUT_IF_WITHIN(to, index, count, value) \\
  { int32_t at_ = (index); if (at_ >= 0 && at_ < (count)) (to)[at_] = (value); }
#define COPY_IF_WITHIN(to, from, index, count) \\
  { int32_t at_ = (index); if (at_ >= 0 && at_ < (count)) (to)[0] = (from)[at_]; }
#define TURN_SQUARES(to, to_gap, to_pair_gap, to_step, from, from_gap, from_pair_gap, from_step, count) \\
  { uint64_t to_[16], from_[16], to_start_ = (uint64_t)(to), from_start_ = (uint64_t)(from); \\
    for (int32_t at_ = 0; at_ < 16; ++at_) { \\
      to_[at_] = to_start_ + 32 * ((at_ & 1) * (to_gap) + (at_ >> 1) * (to_pair_gap)); \\
      from_[at_] = from_start_ + 32 * ((at_ & 1) * (from_gap) + (at_ >> 1) * (from_pair_gap)); \\
    } \\
    set_va_reg_sb(VA0, to_); set_va_reg_sb(VA1, to_ + 8); set_va_reg_sb(VA2, from_); set_va_reg_sb(VA3, from_ + 8); \\
    scatter_vnchwconv_b16(VA0, VA2, (count), (count) == 1 ? 0 : (to_step), (count) == 1 ? 0 : (from_step)); }
#define NEEDED(buffer)
#define STILL_NEEDED(buffer)
#define LESSER(a, b) ((a) < (b) ? (a) : (b))
#define GREATER(a, b) ((a) < (b) ? (b) : (a))
"""
# On the first 910, AKG ends a kernel by recording any overflow for the framework's loss scaler.
_OVERFLOW_RECORD = r"\s*uint64_t \*statusInScalarBuffer =.*?\*statusInScalarBuffer = 1;\s*\}"


def complete(cce: str) -> str:
    """Define the macros, and name bfloat16, which AKG holds as uint16, where the conversions take it.

    An explicit kernel records no overflow: its masked logits and unused lanes would make a scaler skip a good step.
    """
    if "STILL_NEEDED(" not in cce:
        return cce
    cce = re.sub(r"vconv_\w*bf16\w*\(.*", lambda call: call[0].replace("uint16_t", "bfloat16_t"), cce)
    for turn in re.findall(r"int32_t (\w+)_end =", cce):  # see `Builder.loop`
        cce = re.sub(rf"\b{turn} < \d+;", f"{turn} < {turn}_end;", cce)
    return MACROS + _with_scalar_arguments(re.sub(_OVERFLOW_RECORD, "", cce, flags=re.DOTALL))


def _with_scalar_arguments(cce: str) -> str:
    """Make each `ARGUMENT_name()` a parameter, after the buffers, of the kernel and of the launcher below it."""
    names = sorted(set(re.findall(r"ARGUMENT_(\w+)\(\)", cce)))
    slots = range(cce.count("(args["), cce.count("(args[") + len(names))
    cce = re.sub(r"__global__[^)]*", lambda head: head[0] + "".join(f", int32_t {name}" for name in names), cce)
    cce = re.sub(r">>>\([^)]*", lambda call: call[0] + "".join(f", *(int32_t*)&args[{slot}]" for slot in slots), cce)
    return re.sub(r"ARGUMENT_(\w+)\(\)", r"\1", cce)
