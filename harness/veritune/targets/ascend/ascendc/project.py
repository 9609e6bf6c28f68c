"""Match a project's OpDef to a workload: which tensor goes where, in which types, and with which attributes."""

from dataclasses import dataclass
from functools import cached_property

from veritune.errors import InputError, unknown
from veritune.support import parsing
from veritune.targets.ascend.ascendc.errors import lacking
from veritune.targets.ascend.ascendc.host import DATA_TYPES, TYPE_NUMBERS, AttributeDef, Host, HostTiling, OpDefinition
from veritune.targets.ascend.chips.chip import Chip
from veritune.workloads.kernel_file import ABSENT, KernelFile, scalars
from veritune.workloads.op import Tensor
from veritune.workloads.workload import Workload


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
        wanted = [(own, TYPE_NUMBERS[tensor.dtype]) for own, tensor in pairs if tensor and own.types]
        for place in range(max(len(own.types) or 1 for own, _ in pairs)):
            if all(number in (own.types[place : place + 1] if own.is_paired else own.types) for own, number in wanted):
                listed = {own.name: DATA_TYPES.get(own.types[place % len(own.types)]) for own, _ in pairs if own.types}
                usual = {own.name: (listed.get(own.name) or [self.workload.dtype])[0] for own, _ in pairs}
                return usual | {own.name: tensor.dtype for own, tensor in pairs if tensor}
        taken = [f"{own.name}: {', '.join(DATA_TYPES.get(n, ('other',))[0] for n in own.types)}" for own, _ in wanted]
        given = ", ".join(tensor.dtype for tensor in self.given if tensor)
        raise InputError(f"{op.name} does not take tensors of {given}. It takes {'; '.join(taken)}")

    @cached_property
    def attributes(self) -> dict[str, str]:
        """Each comes from --opdef-attrs, or else from the op's attribute of that name, or else from its default."""
        op, stated = self.definition, dict(self.file.opdef_attrs)
        for name in stated.keys() - {each.name for each in op.attributes}:
            raise unknown(f"attribute of {op.name}:", name, [each.name for each in op.attributes])
        known = {parsing.key(name): str(value) for name, value in scalars(self.workload).items()}
        values = {}
        for each in op.attributes:
            value = stated.get(each.name, known.get(parsing.key(each.name), each.default))
            if value is None:
                raise InputError(f"{op.name} has no default for {each.name}: give --opdef-attrs {each.name}=VALUE")
            values[each.name] = value if each.kind == "String" else _number(each, known.get(parsing.key(value), value))
        return values

    def tile(self, chip: Chip) -> HostTiling:
        op, count = self.definition, len(self.definition.inputs)
        outputs = [
            tensor or Tensor(own.name, self.workload.shape, self.dtypes[own.name])
            for own, tensor in zip(op.outputs, self.given[count:], strict=True)
        ]
        attributes = [each.encoded(self.attributes[each.name]) for each in op.attributes]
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
                places = dict(
                    zip((each.name for each in sorted(own, key=lambda t: t.is_optional)), names, strict=False)
                )
            if len(places) < len(names) or any(not each.is_optional and each.name not in places for each in own):
                return []
            order += [places.get(each.name, ABSENT) for each in own]
        return order


def _number(attribute: AttributeDef, text: str) -> str:
    text = text.strip()
    if attribute.kind == "Bool":
        truth = (
            text.removesuffix(".0") == "1"
            if text in ("0", "1", "0.0", "1.0")
            else parsing.boolean(text, attribute.name)
        )
        return str(truth).lower()
    read = parsing.integer if attribute.kind.endswith("Int") else parsing.number
    items = text.split() if attribute.kind.startswith("List") else [text]
    return " ".join(str(read(item, attribute.name)) for item in items)
