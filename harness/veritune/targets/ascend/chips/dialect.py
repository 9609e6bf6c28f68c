"""Edit AKG's CCE source where AKG cannot be told. Exports embed this file, so it imports only the standard library."""

import itertools
import re

C220_START = "set_atomic_none(); set_mask_norm(); set_vector_mask((uint64_t)-1, (uint64_t)-1);"
_ORDERS = ("VALUE_INDEX", "INDEX_VALUE", "ONLY_VALUE", "ONLY_INDEX")


def guarded(cce: str) -> str:
    """Hide the kernel's body from the compiler's pass for the host, which lacks some of the intrinsics."""
    head = re.search(r"__global__[^{;]*\{", cce)
    if head is None or "__CCE_AICORE__" in cce:
        return cce
    depths = itertools.accumulate((character == "{") - (character == "}") for character in cce[head.end() :])
    end = head.end() + list(depths).index(-1)
    body = cce[head.end() : end].strip("\n")
    return f"{cce[: head.end()]}\n#ifdef __CCE_AICORE__\n{body}\n#endif\n{cce[end:]}"


def adapt(cce: str, arch: str) -> str:
    """Turn the first 910's dialect, which AKG's schedulers write for every chip, into that of `arch`.

    A c220 kernel must set up its own mask, and three reductions take one more argument there. Every line keeps its
    number, and adapting twice changes nothing more.
    """
    if not arch.startswith("dav-c220"):
        return cce
    if C220_START not in cce:
        cce = re.sub(r"__global__[^{;]*\{", rf"\g<0> {C220_START}", cce)
    return re.sub(r"\b(vcadd|vcmax|vcmin)\((.*?)\);", _with_last_argument, cce)


def _with_last_argument(call: re.Match[str]) -> str:
    name, arguments = call[1], _split_arguments(call[2])
    last = arguments[6].strip() if len(arguments) > 6 else "0"
    if name != "vcadd" and (number := re.fullmatch(r"(?:\(\w+\))?([0-3])", last)):
        last = f"Order_t::{_ORDERS[int(number[1])]}"
    return f"{name}({','.join(arguments[:6])}, {last});"


def _split_arguments(text: str) -> list[str]:
    arguments, depth = [""], 0
    for character in text:
        depth += (character == "(") - (character == ")")
        if character == "," and depth == 0:
            arguments.append("")
        else:
            arguments[-1] += character
    return arguments
