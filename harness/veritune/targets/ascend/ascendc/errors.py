"""Tell a source that is wrong from one that needs what we lack. The second is never a verdict on the kernel."""

import re

from veritune.errors import InputError
from veritune.targets.ascend.preprocessor import NOT_FOUND
from veritune.workers.job import CandidateError

# How g++ says that a name is missing. The library's names start with a capital, or are CCE's intrinsics.
_MISSING = re.compile(
    r"'(?:\w+::)*(?P<a>[A-Z]\w*|__\w+|[a-z]+_\w+)' (?:was not declared|has not been declared|does not name a)"
    r"|'(?P<b>\w+)' (?:is not a member of|in namespace) '(?:AscendC|ge|gert|fe|Ops|ops|platform_ascendc|vt)\b"
    r"|(?:AscendC|gert|ge|fe|ops|platform_ascendc)::.* has no member named '(?P<c>[A-Z]\w*)'"
    r"|there are no arguments to '(?P<d>[A-Z]\w*)'"
)
_NO_SUCH_FORM = re.compile(r"no matching function for call to '(?:.*?::)??(\w+)(?:<.*?>)?\(")
_LIBRARY_CANDIDATE = re.compile(r"/ascendc/(include|host)/\w+\.h:\d+:\d+: note: candidate")
_LONGEST_CAUSE = 300


def lacking(what: str) -> InputError:
    return InputError(f"{what}. The kernel has not been judged")


def compile_error(place: str, cause: str, complaints: str) -> Exception:
    """`place` and `cause` are those of the first error among the compiler's `complaints`."""
    if headers := re.findall(rf"{NOT_FOUND}([^'\"\n]+)", complaints):
        absent = ", ".join(dict.fromkeys(headers))
        return lacking(f"{place}: {cause[:_LONGEST_CAUSE]}; the likely cause is that there is no header {absent}")
    if missing := _MISSING.search(cause):
        name = next(filter(None, missing.groups()))
        if tensor := re.fullmatch(r"(?:ORIG_)?DTYPE_(\w+)", name):
            return CandidateError(f"does not compile: {place} uses {name}, but no tensor is named {tensor[1].lower()}")
        return lacking(f"{place} uses {name}, which the source does not declare, and Veritune's Ascend C does not have")
    if (call := _NO_SUCH_FORM.match(cause)) and _LIBRARY_CANDIDATE.search(complaints):
        return lacking(f"{place} calls {call[1]} in a form that Veritune's Ascend C lacks: {cause[:_LONGEST_CAUSE]}")
    if "has no member named 'queue'" in cause:
        cause = "InitBuffer takes a number of buffers only for a queue, not for a TBuf"
    return CandidateError(f"does not compile: {place}: {cause[:_LONGEST_CAUSE]}")
