"""Match a project's OpDef to a workload: which tensor goes where, in which types, and with which attributes."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from veritune.errors import InputError, unknown
from veritune.support import parsing
from veritune.targets.ascend.ascendc.errors import lacking
from veritune.targets.ascend.ascendc.host import DTYPES_BY_NUMBER, AttributeDef, Host, HostTiling, OpDefinition
from veritune.targets.ascend.chips.chip import Chip
from veritune.workloads.kernel_file import ABSENT, KernelFile, scalars
from veritune.workloads.op import Tensor
from veritune.workloads.workload import Workload

_ITEM_TYPES = {"Float": "float32", "Int": "int64", "Bool": "bool"}


@dataclass(frozen=True)
class Project:
    workload: Workload
    file: KernelFile
    host: Host

    @cached_property
    def definition(self) -> OpDefinition:
        found, kernel = self.host.definitions(), self.file.sources.kernel
        stem = kernel.rpartition("/")[2].partition(".")[0].replace("_", "").lower()
        found = [op for op in found if op.name.lower() == stem] or found
        if len(found) != 1:
            raise InputError(f"{self.file.path} must add one OpDef for {kernel} by OP_ADD, and adds {len(found)}")
        if found[0].chips and all(chip in ("ascend950", "ascend910_95") for chip in found[0].chips):
            raise lacking(f"{found[0].name} is only for the 950, and the 950's API is not simulated")
        if lists := [each.name for each in (*found[0].inputs, *found[0].outputs) if each.is_list]:
            raise lacking(f"{lists[0]} is a DYNAMIC list of tensors, which Veritune cannot give")
        return found[0]

    @cached_property
    def given(self) -> list[Tensor | None]:
        """The op's tensor for each input and output of the definition."""
        op, signature = self.definition, self.workload.signature
        tensors = {tensor.name: tensor for tensor in signature.tensors}
        names = [each.name for each in (*op.inputs, *op.outputs)]
        order = list(self.file.order) or self._usual_order()
        if len(order) != len(names) or not set(order) <= {*tensors, ABSENT}:
            raise InputError(
                f"{op.name} has the tensors {', '.join(names)}, but {self.workload.op.name} has {', '.join(tensors)}: "
                f"give --arg-order a name for each, with `{ABSENT}` for an absent input or an unchecked output"
            )
        for own, name in zip(op.inputs, order, strict=False):
            if name not in [tensor.name for tensor in signature.inputs] + [ABSENT] * own.is_optional:
                raise InputError(f"{op.name} needs an input for {own.name}, and is given {name}")
        if inputs := [name for name in order[len(op.inputs) :] if tensors.get(name) in signature.inputs]:
            raise InputError(f"{op.name} is given the input {inputs[0]} in the place of an output")
        return [tensors.get(name) for name in order]

    @cached_property
    def dtypes(self) -> dict[str, str]:
        """The type of each tensor, by the definition's name for it. One that is not given follows those that are."""
        op = self.definition
        pairs = list(zip((*op.inputs, *op.outputs), self.given, strict=True))
        listed = {own.name: [DTYPES_BY_NUMBER.get(number, "other") for number in own.types] for own, _ in pairs}
        wanted = {own.name: tensor.dtype for own, tensor in pairs if tensor}
        bound = [own for own, tensor in pairs if tensor and own.types]
        for place in range(max(1, *map(len, listed.values()))):
            at_place = slice(place, place + 1)
            if all(wanted[own.name] in listed[own.name][at_place if own.is_paired else slice(None)] for own in bound):
                here = {name: dtypes[place % len(dtypes)] for name, dtypes in listed.items() if dtypes}
                known = {name: dtype for name, dtype in here.items() if dtype != "other"}
                return dict.fromkeys(listed, self.workload.dtype) | known | wanted
        taken = "; ".join(f"{name}: {', '.join(listed[name])}" for name in wanted if listed[name])
        raise InputError(f"{op.name} does not take tensors of {', '.join(wanted.values())}. It takes {taken}")

    @cached_property
    def attributes(self) -> dict[str, str | np.ndarray]:
        """Each comes from --opdef-attrs, or else from the op's attribute of that name, or else from its default."""
        op, stated = self.definition, dict(self.file.opdef_attrs)
        for name in stated.keys() - {each.name for each in op.attributes}:
            raise unknown(f"attribute of {op.name}:", name, [each.name for each in op.attributes])
        known = {parsing.key(name): str(value) for name, value in scalars(self.workload).items()}
        values: dict[str, str | np.ndarray] = {}
        for each in op.attributes:
            value = stated.get(each.name, known.get(parsing.key(each.name), each.default))
            if value is None:
                raise InputError(f"{op.name} has no default for {each.name}: give --opdef-attrs {each.name}=VALUE")
            if each.kind == "String":
                values[each.name] = str(value)
                continue
            items = _numbers(each, known.get(parsing.key(value), value)) if isinstance(value, str) else value
            values[each.name] = np.array(items, _ITEM_TYPES.get(each.kind.removeprefix("List"), "float32"))
        return values

    def tile(self, chip: Chip) -> HostTiling:
        op, count = self.definition, len(self.definition.inputs)
        outputs = [
            tensor or Tensor(own.name, self.workload.shape, self.dtypes[own.name])
            for own, tensor in zip(op.outputs, self.given[count:], strict=True)
        ]
        attributes = [_encoded(each, self.attributes[each.name]) for each in op.attributes]
        return self.host.tile(op.name, chip, self.given[:count], outputs, attributes, None in self.given[count:])

    def _usual_order(self) -> list[str]:
        """Tensors go by name if the definition has all of the op's names, and else by place, the optional ones last."""
        op, signature = self.definition, self.workload.signature
        order = []
        for own, tensors in ((op.inputs, signature.inputs), (op.outputs, signature.outputs)):
            names = [tensor.name for tensor in tensors]
            if set(names) <= {each.name for each in own}:
                places = {name: name for name in names}
            else:
                ranked = sorted(own, key=lambda each: each.is_optional)
                places = {each.name: name for each, name in zip(ranked, names, strict=False)}
            if len(places) < len(names) or any(not each.is_optional and each.name not in places for each in own):
                return []
            order += [places.get(each.name, ABSENT) for each in own]
        return order


def _numbers(attribute: AttributeDef, text: str) -> list[float]:
    if attribute.kind == "Bool":
        return [parsing.boolean({"0": False, "1": True}.get(text.removesuffix(".0"), text), attribute.name)]
    items = text.split() if attribute.kind.startswith("List") else [text]
    if attribute.kind.endswith("Int"):
        return [parsing.integer(item, attribute.name, -(2**63), 2**63 - 1) for item in items]
    return [parsing.number(item, attribute.name) for item in items]


def _encoded(attribute: AttributeDef, value: str | np.ndarray) -> bytes:
    """Return the value as RuntimeAttrs holds it. A list starts with its length."""
    if isinstance(value, str):
        return value.encode()
    return (np.uint64(len(value)).tobytes() if attribute.kind.startswith("List") else b"") + value.tobytes()
