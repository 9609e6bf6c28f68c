"""Drop what a generated Python module does not use."""

import ast

_IMPORTS = ast.Import, ast.ImportFrom


def without_unused(source: str, public: str) -> str:
    """Keep `public`, the statements that define nothing, and what those need. Imports move to the top."""
    lines, (docstring, *statements) = source.splitlines(keepends=True), ast.parse(source).body
    kept = [statement for statement in statements if _defined(statement) in ({public}, set())]
    for statement in kept:  # the list grows as it is read
        used = {node.id for node in ast.walk(statement) if isinstance(node, ast.Name)}
        kept += [other for other in statements if other not in kept and _defined(other) & used]

    imports = {ast.unparse(statement) + "\n" for statement in kept if isinstance(statement, _IMPORTS)}
    text = [*lines[: docstring.end_lineno], "\n", *sorted(imports, key=lambda line: (line.startswith("from"), line))]
    for before, statement in zip([docstring, *statements], statements, strict=False):
        if statement in kept and not isinstance(statement, _IMPORTS):
            text += lines[before.end_lineno : statement.end_lineno]  # with the comments above it
    return "".join(text)


def _defined(statement: ast.stmt) -> set[str]:
    if isinstance(statement, _IMPORTS):
        return {alias.asname or alias.name for alias in statement.names}
    if isinstance(statement, ast.FunctionDef | ast.ClassDef):
        return {statement.name}
    if isinstance(statement, ast.Assign | ast.AnnAssign):
        names = (node for node in ast.walk(statement) if isinstance(node, ast.Name))
        return {name.id for name in names if isinstance(name.ctx, ast.Store)}
    return set()
