"""An op file's own modules: neighbours, packages, and those that import AKG."""

import operator
import sys
from pathlib import Path

import numpy as np
import pytest

import veritune as vt
from veritune.workloads import registry
from veritune.workloads.workload import Workload

OP = """
import veritune as vt
{imports}
op = vt.Op(program=lambda x: x * factor(), reference=lambda x: x * factor(), inputs={{"x": vt.per_element()}})
"""
FROM_HELPER = OP.format(imports="from helper import factor")


def lay_out(files):
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)


def factor_of(spec):
    return registry.find(spec).reference(1)


def test_two_folders_keep_their_own_helpers():
    lay_out({"old/op.py": FROM_HELPER, "old/helper.py": "factor = lambda: 2"})
    lay_out({"new/op.py": FROM_HELPER, "new/helper.py": "factor = lambda: 3"})
    assert (factor_of("old/op.py"), factor_of("new/op.py")) == (2, 3)
    assert registry.find("old/op.py").digest != registry.find("new/op.py").digest
    assert "helper" not in sys.modules


def test_load_follows_an_edit_to_an_imported_module():
    x = np.ones((2, 4), np.float32)
    for factor in (2, 3):
        lay_out({"op.py": FROM_HELPER, "helper.py": f"factor = lambda: {factor}"})
        assert (vt.load("op.py", shape=x.shape, dtype="float32")(x) == factor).all()


@pytest.mark.parametrize(
    ("op_file", "imports", "module"),
    [
        ("op.py", "import a.b.c\nfactor = a.b.c.factor", "a/b/c.py"),
        ("op.py", "from a import b\nfactor = b.factor", "a/b/__init__.py"),
        ("op.py", "from helper import *", "helper.py"),
        ("op.py", "def factor():\n    import late\n    return late.factor()", "late.py"),
        ("team/ops/op.py", "from ..maths import factor", "team/maths.py"),
        ("team/ops/op.py", "from team.maths import factor", "team/maths.py"),
        ("op.py", "from on_path import factor", "library/on_path.py"),
    ],
)
def test_every_form_of_import_is_followed(op_file, imports, module, monkeypatch):
    lay_out({op_file: OP.format(imports=imports), "team/__init__.py": "", "team/ops/__init__.py": ""})
    monkeypatch.syspath_prepend(Path("library").absolute())
    digests = set()
    for factor in (2, 3):
        lay_out({module: f"factor = lambda: {factor}"})
        digests.add(registry.find(op_file).digest)
        assert factor_of(op_file) == factor
    assert len(digests) == 2


@pytest.mark.parametrize("folder", [".", "site"])
def test_a_module_that_imports_akg_loads_without_it(folder, monkeypatch):
    helper = """
import dataclasses, akg.tvm
from akg.utils import check_input_type, Base

@dataclasses.dataclass
class Setting(Base):
    value: "int" = 5

@check_input_type(akg.tvm.tensor.Tensor)
def compute(x): ...

factor = lambda: Setting().value
"""
    lay_out({"op.py": FROM_HELPER, f"{folder}/helper.py": helper, "site/helper-1.dist-info/METADATA": ""})
    monkeypatch.syspath_prepend(Path("site").absolute())
    assert factor_of("op.py") == 5
    assert "akg" not in sys.modules


@pytest.mark.parametrize(
    ("helper", "cause"),
    [
        ("factor = (", r"op.py:3: .*SyntaxError.*helper.py, line 1"),
        ("import absent", "op.py:3: .*No module named 'absent'"),
    ],
)
def test_a_mistake_in_a_neighbour_is_named(helper, cause):
    lay_out({"op.py": FROM_HELPER, "helper.py": helper})
    with pytest.raises(vt.InputError, match=cause):
        registry.find("op.py")


def test_an_op_spells_its_types_as_a_workload_does():
    def declared(output_dtype):
        inputs = {"x": vt.per_element(), "w": vt.per_row(dtype="fp32")}
        return vt.Op(program=operator.mul, reference=np.multiply, inputs=inputs, output_dtype=output_dtype)

    signature = declared(np.float32).signature(Workload.create("softmax_xent"))
    assert [tensor.dtype for tensor in signature.tensors] == ["float16", "float32", "float32"]
    with pytest.raises(vt.InputError, match="2 types for the outputs out"):
        declared(["float32", "float32"])
