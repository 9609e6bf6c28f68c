import codecs
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from support import ROOT, focal_inputs, write
from veritune import InputError, targets
from veritune.nightly import shape_list
from veritune.nightly.case import select
from veritune.support import parsing

CLEAN = """defaults: {target: cpu, gamma: 2}
cases:
  - {op: [focal_loss, softmax_xent], shape: [[8, 59, 6], [4, 6, 6]], dtype: float16, label_dtype: int32, rtol: 0.0001}
"""


def keys(content):
    Path("list.yaml").write_bytes(content if isinstance(content, bytes) else content.encode())
    return [case.key for case in shape_list.read(Path("list.yaml"))]


@pytest.mark.parametrize(
    "content",
    [
        codecs.BOM_UTF8 + CLEAN.encode(),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.encode("utf-16"),
        CLEAN.encode("utf-16-be"),
        f"# caf\xe9\n{CLEAN}".encode("cp1252"),
        f"---\n{CLEAN}  # the end\n...\n",
        CLEAN.upper(),
        CLEAN.replace("label_dtype", "label-dtype").replace("float16", "half").replace("0.0001", "1e-4"),
        CLEAN.replace("float16", "FP16").replace("gamma: 2", "gamma: '2.0'").replace("59", '"59"'),
        CLEAN.replace("[[8, 59, 6], [4, 6, 6]]", "[8x59x6, 4 x 6 x 6]"),
        CLEAN.replace("[[8, 59, 6], [4, 6, 6]]", "[(8, 59, 6), (4, 6, 6)]"),
        CLEAN.replace("[[8, 59, 6], [4, 6, 6]]", "['8,59,6', [4, 6, 6]]"),
        "anchors: [&a {target: cpu, label_dtype: int32, rtol: 1E-4}]\ncases:\n"
        "  - {<<: *a, op: focal_loss, shape: 8,59,6}\n  - {<<: *a, op: focal_loss, shape: (4, 6, 6)}\n"
        "  - <<: *a\n    op: softmax-xent\n    shape:\n      - 8,59,6\n      - (4, 6, 6)\n",
    ],
)
def test_lists_as_people_write_them_read_like_the_clean_one(content):
    assert keys(content) == keys(CLEAN) and len(keys(CLEAN)) == 4


@given(
    st.lists(st.integers(1, 10**6), min_size=2, max_size=5),
    st.sampled_from([",", ", ", "x", " X ", " "]),
    st.sampled_from(["{}", "({})", "[ {} ]"]),
)
def test_every_spelling_of_a_shape(extents, separator, frame):
    assert parsing.shape(frame.format(separator.join(map(str, extents)))) == tuple(extents)


BOMB = "anchors:\n  - &a0 [1, 1]\n" + "".join(f"  - &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("cases:\n  - op: focal_loss\n    dtpye: fp16\n", r"list.yaml:3: unknown key 'dtpye': did you mean 'dtype'\?"),
        ("cases:\n  - op: focal_loss\n    gamma: 1\n    Gamma: 2\n", "list.yaml:4: duplicate key 'gamma'.* line 3"),
        ("defaults:\n  gama: 2\ncases: [{op: focal_loss}]\n", "list.yaml:2: .*did you mean 'gamma'"),
        ("cases:\n\t- op: focal_loss\n", "list.yaml:2: a tab"),
        ("cases: []\n", "list.yaml:1: cases is an empty list"),
        ("cases:\n  - op: focal_loss\n    dtype: []\n", "list.yaml:3: dtype is an empty list"),
        ("cases:\n  - op: focal_loss\n    gamma: {a: 1}\n", "list.yaml:3: gamma must be a single value"),
        ("cases:\n  - op: focal_loss\n    dtype: fp16\n    gamma: high\n", "list.yaml:4: gamma must be a number"),
        ("cases:\n  - op: focal_loss\n    gamma:\n", "list.yaml:3: gamma must be a single value, not empty"),
        ("cases:\n  - op: focal_loss\n    shape: [8, 5.5]\n", "list.yaml:3: malformed shape"),
        ("cases:\n  - op: focal_loss\n  - op: focal\n", "list.yaml:3: unknown op"),
        ("cases:\n  - shape: [2, 2]\n", "list.yaml:2: the case has no 'op'"),
        ("cases:\n  - {op: softmax_xent, gamma: 1}\n", "list.yaml:2: unknown key 'gamma'"),
        ("cases: !!python/object/apply:os.system [ls]\n", "the tag .* is not supported"),
        ("version: 2\ncases: [{op: focal_loss}]\n", "version must be at most 1"),
        ("", "empty"),
        pytest.param("# " + "\xe9" * 40 + "\ncases: \x07" + "\n" * 40, "list.yaml:2: not a text file", id="control"),
        ("cases: &a [*a]\n", "list.yaml:1: this value holds an alias of itself"),
        ("cases:\n  - *b\n", "list.yaml:2: .*undefined alias 'b'"),
        ("cases: [{op: kl_div}]\n---\ncases: []\n", "list.yaml:3: a second YAML document"),
        ("cases:\n  - {op: kl_div, name: caf\xe9}\n".encode("cp1252"), "list.yaml:2: .*not in UTF-8"),
        ("cases:\n  - op: focal_loss\n    label_dtype: fp16\n    labels: index\n", "list.yaml:3: .*class ids"),
        ("cases:\n  - op: focal_loss\n    chip: 911\n", "list.yaml:3: unknown chip .*910B2"),
        ("cases:\n  - {op: focal_loss, target: cpu,\n     chip: 910B2}\n", "list.yaml:3: chip applies only"),
        ("cases:\n  - {op: focal_loss, trials: 0}\n", "list.yaml:2: trials must be at least 1"),
        pytest.param("cases: " + "[" * 999, "nested deeper than the limit", id="deep"),
        pytest.param(BOMB, "expands past the limit", id="aliases"),
        pytest.param("#" * 5_000_000, "larger than the limit", id="large"),
        pytest.param(
            f"cases: [{{op: focal_loss, gamma: {[*range(101)]}, shape: {[[2, 2]] * 100}}}]",
            "limit of 10,000 cases",
            id="many",
        ),
    ],
)
def test_a_bad_list_gets_file_line_and_cause(content, message):
    with pytest.raises(InputError, match=message):
        keys(content)


def test_select_matches_whole_words():
    cases = shape_list.read(write("list.yaml", CLEAN))
    assert [case.title for case in select(cases, ["soft* 8x59x6"])] == ["softmax_xent 8x59x6 float16 label_dtype=int32"]
    with pytest.raises(InputError, match="no case matches"):
        select(cases, ["focal"])


def test_a_chip_is_an_axis_that_cpu_passes_over():
    text = "defaults: {target: [cpu, ascend-sim], chip: [910B2, ascend910b2, Ascend910B4]}\ncases: [{op: kl_div}]"
    cases = shape_list.read(write("list.yaml", text))
    assert [(case.target, case.chip) for case in cases] == [
        ("cpu", None),
        *(("ascend-sim", targets.read_chip(name)) for name in ("910b2", "910b4")),
    ]
    assert select(cases, ["kl_div 910B4"]) == select(cases, [cases[2].title]) == cases[2:]


def test_inputs_give_the_shape_and_types():
    logits, labels, _ = focal_inputs((5, 7))
    np.savez("batch.npz", logits=logits, labels=labels.argmax(-1))
    [case] = shape_list.read(write("list.yaml", "cases: [{op: focal_loss, inputs: batch.npz}]"))
    assert case.title == "focal_loss 5x7 float32 label_dtype=int64 labels=index gamma=2"


@pytest.mark.parametrize("path", sorted((ROOT / "configs").glob("*.yaml")), ids=lambda path: path.name)
def test_our_own_lists_are_valid(path):
    assert shape_list.read(path)
