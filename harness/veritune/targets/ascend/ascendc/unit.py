"""Make one text of a kernel's files, for the simulator or for CANN: preprocessed, and without the host's code."""

import re
from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property
from typing import NamedTuple

from veritune.errors import InputError
from veritune.targets.ascend.ascendc.errors import lacking
from veritune.targets.ascend.ascendc.host import TYPE_NUMBERS, HostTiling
from veritune.targets.ascend.cce import C_TYPES, Parameter, blank, listed_items, read_parameter
from veritune.targets.ascend.listing import Listing
from veritune.targets.ascend.preprocessor import SourceLine, evaluate, expression_end, masked, preprocess
from veritune.workloads.source_files import SourceFiles

# What CANN's compiler and a project's build define. The rest of the library's macros are left for its header.
PREDEFINED = """
#define __CCE_AICORE__ 220
#define __NPU_ARCH__ 2201
#define __DAV_C220_VEC__ 1
#define __DAV_VEC__ 1
#define REGISTER_TILING_DEFAULT(Struct) using vt_tiling_type = Struct
#define REGISTER_TILING_FOR_TILINGKEY(...)
#define GET_TILING_DATA_WITH_STRUCT(Struct, name, at) Struct name; vt_read_tiling(&name, sizeof name, at);
#define GET_TILING_DATA(name, at) GET_TILING_DATA_WITH_STRUCT(vt_tiling_type, name, at)
#define GET_TILING_DATA_MEMBER(Struct, member, name, at) \\
  GET_TILING_DATA_WITH_STRUCT(decltype(Struct::member), name, at + __builtin_offsetof(Struct, member))
#define KERNEL_TASK_TYPE_DEFAULT(...)
#define KERNEL_TASK_TYPE(...)
#define ASCENDC_TPL_ARGS_DECL(...)
#define ASCENDC_TPL_SEL(...)
"""
_TYPE_MACROS = {"float32": "FLOAT", "bfloat16": "BF16"}
_ON_DEVICE = re.compile(r"\b__(global|aicore|vector)__\b|\[aicore\]")
_ON_HOST = re.compile(r"\b(acl[A-Za-z]\w*|(at|c10|torch)::|std::(vector|string|map|\w*stream)\b)")
_NOT_SIMULATED = {
    "the 950's API": r"\b(MicroAPI|RegTensor|Simt|__sim[dt]_\w+__|__VEC_SCOPE__|asc_vf_call)\b",
    "the cube unit": r"\b(MatmulType|REGIST_MATMUL_OBJ|Mmad|Fixpipe|__cube__|__(?:ca|cb|cc|cbuf)__)\b",
}
_KERNEL = re.compile(
    r"(?:\s*template\s*<(?P<template>[^;{}]*?)>)?(?P<head>[^;{}<>]*?\b__global__\b[^;{}]*?)\bvoid\s+(?P<name>\w+)\s*"
    r"\((?P<list>[^()]*)\)\s*(?P<end>[{;])"
)
_KEY_TEST = r"TILING_KEY_IS\s*\([^()]*\)"


def type_macros(dtypes: Mapping[str, str]) -> str:
    """Define DTYPE_X and ORIG_DTYPE_X for each tensor, and the DT_ numbers that the second is compared with."""
    lines = [f"DT_{_TYPE_MACROS.get(dtype, dtype.upper())} {number}" for dtype, number in TYPE_NUMBERS.items()]
    for name, dtype in dtypes.items():
        if name.isidentifier():
            lines += [f"DTYPE_{name.upper()} {C_TYPES[dtype]}", f"ORIG_DTYPE_{name.upper()} {TYPE_NUMBERS[dtype]}"]
    return "".join(f"#define {line}\n" for line in lines)


class KernelFunction(NamedTuple):
    """A `__global__` function. Each parameter is as it was declared."""

    name: str
    template: list[str]
    parameters: list[str]

    def call(self, template: list[str], arguments: list[str]) -> str:
        """Each pointer is cast to its parameter's type, which may name the template's."""
        types = {read_parameter(own).name: given for own, given in zip(self.template, template, strict=False)}
        cast = []
        for declared, argument in zip(self.parameters, arguments, strict=True):
            pointer = " ".join(declared[: declared.rfind("*") + 1].split())
            kind = re.sub(r"\w+", lambda word: types.get(word[0], word[0]), pointer)
            cast.append(f"({kind}){argument}" if pointer else argument)
        callee = f"{self.name}<{', '.join(template)}>" if self.template else self.name
        return f"{callee}({', '.join(cast)})"


class DeviceUnit:
    """A kernel's files after the preprocessor."""

    def __init__(self, sources: SourceFiles, before: str, tiling: HostTiling | None = None) -> None:
        self._sources, self._key = sources, tiling.key if tiling else 0
        before = f"{PREDEFINED}#define TILING_KEY_VAR {self._key}ULL\n{before}{tiling.declarations if tiling else ''}"
        self._lines = preprocess(sources, sources.kernel, before)
        self._text = "\n".join(line.text for line in self._lines)
        self.code = masked(self._text)

    @cached_property
    def kernel(self) -> KernelFunction:
        found = {
            match["name"]: KernelFunction(space + match["name"], *map(listed_items, match.group("template", "list")))
            for space, start, end in _declarations(self.code)
            if (match := _KERNEL.match(self.code, start, end)) and match["end"] == "{"
        }
        stem = self._sources.kernel.rpartition("/")[2].partition(".")[0]
        if len(found) != 1 and stem not in found:
            names = f": {', '.join(found)}" if found else " for the A2 and A3"
            raise InputError(f"{self._sources.kernel} must have one __global__ function, and has {len(found)}{names}")
        return found.get(stem) or next(iter(found.values()))

    def fields(self, declaration: str) -> list[Parameter]:
        """A parameter of the kernel, or the fields of a struct that it takes by value."""
        whole = read_parameter(declaration)
        if whole.is_scalar or whole.kind == "GM_ADDR" or "*" in declaration:
            return [whole]
        braces = r"\s*\{([^{}]*)\}"
        body = re.search(rf"\bstruct\s+{whole.kind}{braces}|\bstruct\s*\w*{braces}\s*{whole.kind}\b", self.code)
        texts = (body[1] or body[2] or "").split(";") if body else []
        fields = [read_parameter(text) for text in texts if text.strip()]
        if not body or re.search(r"[][,(*]", body[0]) or not all(each.is_scalar for each in fields):
            raise lacking(f"the kernel takes a {whole.kind}, and Veritune can fill only a struct of plain numbers")
        return fields

    def launch_blocks(self) -> int | None:
        """The number of blocks that the file's own host code launches, if it is a plain one."""
        starts = [match.end() for match in re.finditer("<<<", self.code)]
        counts = {evaluate(self.code[start : expression_end(self.code, start)], self.code) for start in starts}
        return int(counts.pop() or 0) or None if len(counts) == 1 else None

    def launch_template(self) -> list[str]:
        """The template's arguments in the file's own launch, as far as they are known."""
        launch = re.search(rf"\b{self.kernel.name}\s*<([^<>;]*)>\s*<<<", self.code)
        values = [(item, evaluate(item, self.code)) for item in listed_items(launch and launch[1])]
        return [item if value is None else str(value).lower() for item, value in values]

    def launching(self, kinds: Iterable[str], template: list[str], arguments: list[str]) -> tuple[str, Listing]:
        """Return the device's code with a new kernel. It takes vt_0, vt_1... of these `kinds`, and calls the old."""
        text = self._without_host_code()
        for what, pattern in _NOT_SIMULATED.items():
            if use := re.search(pattern, masked(text)):
                line = self._lines[text.count("\n", 0, use.start())]
                raise lacking(f"{line.file}:{line.number} uses {use[0]}, and {what} is not simulated")
        text = _KERNEL.sub(_as_plain_function, text)
        # As in CANN's build, only this key's branch is compiled.
        text = re.sub(rf"\bif(?=\s*\(\s*{_KEY_TEST}(\s*\|\|\s*{_KEY_TEST})*\s*\))", "if constexpr", text)
        text = re.sub(r"\bTILING_KEY_IS\s*\(([^()]*)\)", rf"({self._key}ULL == (\1))", text)
        name, call = self.kernel.name.rpartition(":")[2], self.kernel.call(template, arguments)
        parameters = ", ".join(f"{kind} vt_{number}" for number, kind in enumerate(kinds))
        entry = f'extern "C" __global__ __aicore__ void {name}_launch({parameters}) {{ {call}; }}'
        lines = [line._replace(text=new) for line, new in zip(self._lines, text.split("\n"), strict=True)]
        lines = [*(line for line in lines if line.text.strip()), SourceLine("", 0, entry)]
        origins = tuple((line.file, line.number) for line in lines)
        return "".join(f"{line.text}\n" for line in lines), Listing(origins, self._sources.texts)

    def _without_host_code(self) -> str:
        """Drop what names the host's libraries, and each function that the device's code does not lead to."""
        spare: dict[tuple[int, int], str] = {}
        kept = ""
        for _, start, end in _declarations(self.code):
            code = self.code[start:end]
            function = re.match(r"(?!.*\b(struct|class|enum|union)\b[^(]*\{)[^{=(]*?(\w+)\s*\(.*\}$", code, re.DOTALL)
            if not _ON_DEVICE.search(code) and (function or _ON_HOST.search(code)):
                spare[start, end] = function[2] if function and not _ON_HOST.search(code) else ""
            else:
                kept += code
        while used := [span for span, name in spare.items() if name and re.search(rf"\b{name}\b", kept)]:
            kept += "".join(self.code[slice(*span)] for span in used)
            spare = {span: name for span, name in spare.items() if span not in used}
        text = self._text
        for start, end in reversed(spare):
            text = text[:start] + blank(text[start:end]) + text[end:]
        return text


def _as_plain_function(kernel: re.Match[str]) -> str:
    start, end = (at - kernel.start() for at in kernel.span("head"))
    pragmas = re.match(r"(\s*#.*\n)*", kernel["head"])[0]  # type: ignore[index]
    return f"{kernel[0][:start]}{pragmas}{blank(kernel['head'][len(pragmas) :])} inline __aicore__ {kernel[0][end:]}"


def _declarations(code: str) -> Iterator[tuple[str, int, int]]:
    """Yield the namespace, as `a::b::`, the start and the end of each declaration that is in no other."""
    spaces: list[str] = []
    start = depth = 0
    for mark in re.finditer(r"[{};]|^[ \t]*#.*", code, re.MULTILINE):
        head = code[start : mark.start()]
        if depth == 0 and mark[0] == "{" and (space := re.fullmatch(r"\s*(?:namespace\s*([\w:]*)|extern)\s*", head)):
            spaces.append(f"{space[1]}::" if space[1] else "")
        elif depth == 0 and mark[0] == "}":
            del spaces[-1:]
        else:
            depth += (mark[0] == "{") - (mark[0] == "}")
            goes_on = mark[0] == "}" and re.match(r"\s*(class|struct|enum|union|typedef)\b|[^{(]*=", head)
            if depth or goes_on:
                continue
            yield "".join(spaces), start, mark.end()
        start = mark.end()
