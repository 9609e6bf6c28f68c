"""Write a graph as the text of a program, and read it back. Records store formulas so. The text is never run."""

import ast
import keyword
import linecache
import operator
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from veritune.errors import InputError
from veritune.lang import functions
from veritune.lang.graph import CLASS_NUMBERS, Value, as_value, node, placed, places, topological_order
from veritune.lang.operations import Extent
from veritune.lang.tracing import Origin, made_from
from veritune.support.files import digest

_SIGNS = {"add": "+", "sub": "-", "mul": "*", "div": "/", "less": "<", "less_equal": "<="}
_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.Pow: operator.pow,
    ast.USub: operator.neg,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
}
_RENAMED = {"sum": "row_sum", "max": "row_max", "frozen": "detach"}
_FUNCTIONS: dict[str, Callable[..., Any]] = {"abs": abs} | {
    name: function
    for name, function in vars(functions).items()
    if getattr(function, "__module__", None) == functions.__name__ and not name.startswith("_")
}
_LONGEST_INLINE = 60


def listing(outputs: Mapping[str, Value]) -> str:
    """Write any graph, for people to read and for keys. Operations that the language lacks appear as calls."""
    roots = list(outputs.values())
    inputs = {value: str(value.detail) for value in topological_order(roots) if value.op == "input"}
    named = {value: name for value, name in inputs.items() if name.isidentifier() and not keyword.iskeyword(name)}
    return "\n".join(statements(roots, named, None)) + f"  # {', '.join(outputs)}"


def statements(
    roots: Sequence[Value], arguments: Mapping[Value, str], classes: int | None, prefix: str = ""
) -> list[str]:
    """Write the body of a function that returns `roots`. `prefix` goes before the names of the language's functions.

    Given the number of `classes`, it writes only what `parse` reads, and raises `InputError` for any other operation.
    """
    values = topological_order(roots, stop=lambda value: value in arguments)
    uses = Counter([*roots, *(arg for value in values if value not in arguments for arg in value.args)])
    stem = "t"
    while any(name.startswith(stem) and name.removeprefix(stem).isdigit() for name in arguments.values()):
        stem += "t"
    texts, lines = dict(arguments), list[str]()
    for value in values:
        if value is CLASS_NUMBERS and (rows := [name for x, name in arguments.items() if Extent.CLASSES in x.extent]):
            texts[value] = f"{prefix}class_index({rows[0]})"
        elif value not in arguments:
            texts[value] = text = _expression(value, [texts[arg] for arg in value.args], classes, prefix)
            if value.args and (uses[value] > 1 or len(text) > _LONGEST_INLINE):
                texts[value] = f"{stem}{len(lines)}"
                lines.append(f"{texts[value]} = {_plain(text)}")
    return [*lines, f"return {', '.join(_plain(texts[root]) for root in roots)}"]


def _expression(value: Value, args: list[str], classes: int | None, prefix: str) -> str:
    if value.op == "constant":
        return f"({value.number!r})".replace("inf", "1e999")
    if value.op in _SIGNS:
        return f"({args[0]} {_SIGNS[value.op]} {args[1]})"
    if value.op == "neg":
        return f"(-{args[0]})"
    if value.op == "power":
        return f"({args[0]} ** {value.number!r})"
    if value.op == "pick":
        return f"{args[0]}[:, {int(value.number)}]"
    name = _RENAMED.get(value.op, value.op)
    if classes is None:
        details = [] if value.detail is None else [repr(value.detail)]
        return f"{name}({', '.join(args + details)})"
    if value.op == "placed":
        columns = dict(zip(places(value), args, strict=True))
        return f"{prefix}concat([{', '.join(columns.get(at, '0') for at in range(classes))}])"
    if name not in _FUNCTIONS or value.detail is not None:
        raise InputError(f"a formula cannot hold {value.op}")
    return f"{'' if name == 'abs' else prefix}{name}({', '.join(args)})"


def _plain(text: str) -> str:
    """Without the brackets that are not needed."""
    return ast.unparse(ast.parse(text))


def parse(text: str, arguments: Mapping[str, Value]) -> list[Value]:
    """Return the results of `statements`, joined by semicolons or lines."""
    names = dict(arguments)
    try:
        body = ast.parse(text).body
        # Each statement counts as a line of a file, so that a report can name and quote it as it does a user's.
        file = f"{digest(text)[:6]}/formula"
        linecache.cache[file] = (0, None, [f"{ast.unparse(statement)}\n" for statement in body], file)
        for line, statement in enumerate(body, 1):
            with made_from(Origin(file, line)):
                match statement:
                    case ast.Assign([ast.Name(name)], value):
                        names[name] = as_value(_value(value, names))
                    case ast.Return(ast.expr() as returned):
                        results = returned.elts if isinstance(returned, ast.Tuple) else [returned]
                        return [as_value(_value(result, names)) for result in results]
                    case _:
                        raise InputError(f"`{ast.unparse(statement)}` is neither an assignment nor a return")
    except (SyntaxError, TypeError, ValueError, ArithmeticError, AttributeError, RecursionError) as error:
        raise InputError(str(error)) from None
    raise InputError("it returns nothing")


def _value(tree: ast.expr, names: Mapping[str, Value]) -> Any:
    match tree:
        case ast.Constant(int() | float() as number):
            return float(number)
        case ast.Name(name) if name in names:
            return names[name]
        case ast.UnaryOp(sign, x) if type(sign) in _OPERATORS:
            return _OPERATORS[type(sign)](_value(x, names))
        case ast.BinOp(a, sign, b) | ast.Compare(a, [sign], [b]) if type(sign) in _OPERATORS:
            return _OPERATORS[type(sign)](_value(a, names), _value(b, names))
        case ast.Subscript(x, ast.Tuple([ast.Slice(None, None, None), ast.Constant(int(at))])):
            return node("pick", _value(x, names), detail=float(at))
        case ast.Call(ast.Name("concat"), [ast.List([_, *_] as entries)], []):
            row = [as_value(_value(entry, names)) for entry in entries]
            return placed({at: column for at, column in enumerate(row) if not column.is_constant(0)} or {0: row[0]})
        case ast.Call(ast.Name(name), args, []) if name in _FUNCTIONS:
            return _FUNCTIONS[name](*(_value(arg, names) for arg in args))
    raise InputError(f"`{ast.unparse(tree)}` is not in the language, or not an input that the op uses")
