"""Each rule of Huawei's manual and sources that the simulator holds a kernel to, with a small kernel."""

import numpy as np
import pytest
from ml_dtypes import bfloat16
from numpy.testing import assert_array_equal

from cce_kernels import run, values

A2 = "910B2"
ALL, ALL_2, ONE, ONE_2 = "4, 1, 1, 8, 8", "4, 1, 1, 1, 8, 8, 8", "1, 1, 1, 8, 8", "1, 1, 1, 1, 8, 8, 8"
LARGEST = np.finfo(np.float32).max
COUNT = np.arange(256)


def lists(dst, src):
    """Fill VA0 and VA1 with 16 addresses that step from `dst`, and VA2 and VA3 from `src`: each (start, step)."""
    return (
        f"uint64_t at[32]; for (int i = 0; i < 16; ++i) {{ at[i] = {dst[0]} + i * {dst[1]};"
        f" at[16 + i] = {src[0]} + i * {src[1]}; }}"
        " for (int i = 0; i < 4; ++i) set_va_reg_sb((ub_addr8_t)i, at + 8 * i);"
    )


@pytest.mark.parametrize(
    ("body", "report"),
    [
        (f"vmaxs(fy, fa, 0.f, {ALL});", "not on this chip: line 4: the Ascend 910 has no vmaxs"),
        ("vcgmax(fy, fa, 1, 1, 1, 8);", "not on this chip: line 4: the Ascend 910 has vcgmax only for float16"),
        (f"vadds(iy, ia, 1, {ALL});", "has vadds only for float16, float32"),
        ("vbrcb(uy, ua, 1, 8, 1);", "not on this chip: line 4: the Ascend 910 has no vbrcb"),
        ("vconv_s642s32(iy, qa, 1, 1, 1, 4, 8);", "has no vconv_s642s32"),
        ("set_flag(PIPE_V, PIPE_S, EVENT_ID4); wait_flag(PIPE_V, PIPE_S, EVENT_ID4);", "has no EVENT_ID4"),
        ("set_flag(PIPE_V, PIPE_S, 4); wait_flag(PIPE_V, PIPE_S, 4);", "event 4; it has events 0 to 3"),
        ("vcadd(fy, fa, 1, 1, 1, 8, 0);", "line 4: the Ascend 910 has no vcadd with these arguments"),
        ("vadds(fy, fa, 0.f, 0, 1, 1, 8, 8);", "empty instruction: line 4"),
        ("copy_gm_to_ubuf(fy, first, 0, 0, 1, 0, 0);", "has burst count 0"),
        ("vcgadd(hy, ha, 2, 0, 1, 8);", "zero stride: line 4"),
        ("vadds(fy, fa, 0.f, 1, 1, 1, 256, 8);", "repeat stride too large"),
        ("fy[0] = first[0];", "scalar access to global memory"),
    ],
)
def test_the_first_910_lacks_what_the_910b_has(body, report):
    assert report in run(body).faults[0]
    assert run(body, A2).faults == []


def test_the_910b_takes_its_own_argument_lists_and_events():
    assert "no vcadd with these arguments (it takes 6 on" in run("vcadd(fy, fa, 1, 1, 1, 8);", A2).faults[0]
    assert "no vcmax with these arguments" in run("vcmax(fy, fa, 1, 1, 1, 8);", A2).faults[0]
    assert "events 0 to 7" in run("set_flag(PIPE_V, PIPE_S, 8);", A2).faults[0]
    reserved = "set_flag(PIPE_V, PIPE_S, EVENT_ID6); wait_flag(PIPE_V, PIPE_S, EVENT_ID6);"
    assert run(reserved, A2).warnings[0].startswith("reserved event: line 4")
    assert run(f"vabs(fy, fa, {ALL});", A2, start=False).warnings[0].startswith("mask not set: line 4")


@pytest.mark.parametrize(
    ("body", "report"),
    [
        (
            f"vadds(fa + 8, fa, 0.f, {ONE});",
            "overlap: line 4, fa + 32 bytes, block 0: vadds has a source and an output",
        ),
        ("vadd(fa, fb, fa, 1, 1, 1, 0, 8, 8, 8);", "overlap without coinciding"),
        ("vadds(fa + 64, fa, 0.f, 2, 1, 1, 8, 8);", "reads in one repeat what it wrote in an earlier one"),
        ("vadd(fb, fb, fa, 4, 1, 1, 1, 0, 0, 8);", "reads in one repeat"),
        ("vdiv(fb, fa, fb, 4, 1, 1, 1, 0, 8, 0);", "reads in one repeat"),
        ("vconv_f162f32(fa, ha, 2, 1, 1, 8, 4);", "reads in one repeat"),
        ("vcadd(fa + 64, fa, 2, 1, 1, 8);", "reads in one repeat"),
        ("vtranspose(wa + 16, wa);", "overlap without coinciding"),
        ("copy_ubuf_to_ubuf(fa + 8, fa, 0, 1, 2, 0, 0);", "overlap without coinciding"),
        (lists((32, 32), (0, 32)) + "scatter_vnchwconv_b16(VA0, VA2, 1, 0, 0);", "overlap without coinciding"),
        ("scatter_vnchwconv_b16(VA0, VA2, 1, 0, 0);", "addresses not set"),
        ("vadds(fy, fa, 0.f, 1, 0, 1, 8, 8);", "output block stride of 0"),
        ("vadd(fy, fa, fb, 1, 1, 256, 1, 8, 8, 8);", "block stride too large"),
        ("vcgmax(hy + 4, ha, 1, 1, 1, 8);", "not 16-byte aligned"),
        ("vcmax(hy + 1, ha, 1, 1, 1, 8);", "not 4-byte aligned"),
        (f"set_vector_mask(0, 1); vabs(fy, fa, {ONE}); fy[7] = 0;", "S writes what V writes on line 4"),
        ("vcadd(fy, fa, 1, 1, 1, 8); vcadd(fy, fb, 1, 1, 1, 8);", "V writes what V writes"),
        (f"vabs(fy, fa, {ONE}); vabs(fa, fa, {ONE});", "V writes what V reads"),
        (
            "copy_ubuf_to_gm(out, fa, 0, 1, 1, 0, 0);\ncopy_ubuf_to_gm(out + 16, fb, 0, 1, 1, 0, 0);",
            "hazard: line 5, out + 18 bytes, block 0: MTE3 changes what MTE3 writes on line 4",
        ),
        (
            "copy_ubuf_to_gm(out, fa, 0, 1, 1, 0, 0); copy_gm_to_ubuf(fy, out, 0, 1, 1, 0, 0);",
            "MTE2 reads what MTE3 writes",
        ),
    ],
)
def test_what_the_manual_forbids_is_a_fault(body, report):
    assert report in run(body, b=[1]).faults[0]


def test_what_the_manual_allows_is_not():
    allowed = [
        f"vadd(fa, fa, fa, {ALL_2});",
        "vadds(fa, fa + 64, 0.f, 3, 1, 1, 8, 8);",
        "vadd(fb, fa, fb, 4, 1, 1, 1, 0, 8, 0);",
        "vcadd(fa, fa, 4, 1, 1, 8);",
        "vtranspose(wa, wa);",
        "vcadd(fy, fa, 1, 0, 1, 8); vcadd(fy + 1, fb, 1, 1, 1, 256);",
        "copy_ubuf_to_gm(out, fa, 0, 1, 1, 0, 0); pipe_barrier(PIPE_MTE3); copy_ubuf_to_gm(out, fb, 0, 1, 1, 0, 0);",
    ]
    values("|".join(allowed), b=[1])


def test_a_mask_write_is_a_barrier_only_on_the_first_910():
    body = f"vabs(fa, fa, {ONE}); set_vector_mask(-1, -1); vabs(fy, fa, {ONE});"
    assert run(body).faults == [] and "V reads what V writes" in run(body, A2).faults[0]


def test_a_scalar_read_is_over_once_an_instruction_has_taken_its_value():
    overwrite = f"\nvector_dup(fa, 0.f, {ONE});"
    assert run(f"vector_dup(fy, (float)fa[0], {ONE});{overwrite}").faults == []
    assert "V writes what S reads" in run(f"fy[0] = fa[0];{overwrite}").faults[0]


def test_a_conversion_in_place_is_a_warning():
    result = run("vconv_f322f16(ha, fa, 4, 1, 1, 4, 8); | vconv_f162f32(fa, ha, 1, 1, 1, 8, 4);")
    assert result.faults == [] and [warning.split()[11] for warning in result.warnings] == ["narrows", "widens"]


def test_a_kernel_that_promises_to_stay_inside_is_held_to_it():
    body = "copy_gm_to_ubuf(fy, first + 993, 0, 1, 1, 0, 0);"
    assert run(body).faults == [] and "out of range" in run(body, stays_inside=True).faults[0]


@pytest.mark.parametrize(
    ("chip", "squares", "halves"),
    [("910", [LARGEST, LARGEST, 0], [65504, -65504, 0]), (A2, [np.inf, np.inf, np.nan], [np.inf, -np.inf, np.nan])],
)
def test_overflow_is_the_chips_own(chip, squares, halves):
    y = values(f"vmul(fy, fa, fa, {ONE_2}); vconv_f322f16(hy + 128, fa, {ONE});", chip, a=[1e30, -np.inf, np.nan])
    assert_array_equal(y[:3], squares)
    assert_array_equal(y[64:].view("f2")[:3], halves)


def test_saturation_does_not_hide_a_lane_that_was_never_written():
    body = f"vexp(fa, fy, {ONE}); | vconv_f322f16(hb, fa, {ONE}); | vmuls(hy, hb, 0, {ONE});"
    assert np.isnan(run(body, out="f2").y[0])


def test_the_reciprocals_give_the_manuals_examples():
    given = {"a": [-7.152, -7.24, 1.771, -1.339, 4.473], "b": [0.8335, 2.2, 2.672, 2.312, 5.36]}
    y = values(f"vrec(hy, ha, {ONE}); vrsqrt(hy + 128, hb, {ONE});", dtype="f2", **given)
    assert_array_equal(y[:5], np.float16([-0.1396, -0.1382, 0.5645, -0.748, 0.2231]))
    assert_array_equal(y[128:133], np.float16([1.094, 0.676, 0.6113, 0.6562, 0.4316]))
    x = np.geomspace(1e-9, 1e9, 256)
    assert 1e-3 < np.abs(values(f"vrec(fy, fa, {ALL});", a=x) * x - 1).max() < 2**-8


def test_a_product_is_rounded_before_it_is_added():
    a, b = np.random.default_rng(0).normal(size=(2, 512)).astype("f2")
    y = values(f"vadds(hy, ha, 0, {ALL}); | vmadd(hy, ha, hb, {ALL_2});", a=a, b=b, dtype="f2")
    assert (y == a * a + b).all() and (y != (a.astype("f4") ** 2 + b).astype("f2")).any()


def test_a_comparison_ignores_the_mask():
    y = values(f"set_vector_mask(0, 1); vcmpv_lt(wy, fa, fb, {ALL_2});", a=COUNT, b=[100], out="u1")
    assert_array_equal(np.unpackbits(y[:32], bitorder="little"), COUNT < 100)


def test_conversions_round_as_their_names_say():
    step = 2**-10
    body = "".join(f"vconv_f322f16{mode}(hy + {64 * i}, fa, {ONE});" for i, mode in enumerate("rafczo"))
    y = values(body, A2, a=[1 + step / 2, -1 - 1.25 * step, 7e4], out="f2").reshape(-1, 64)
    assert_array_equal((np.abs(y[:6, :2]) - 1) / step, [[0, 1], [1, 1], [0, 2], [1, 1], [0, 1], [1, 1]])
    assert_array_equal(y[:6, 2], [np.inf, np.inf, 65504, np.inf, 65504, 65504])
    x = np.random.default_rng(0).normal(size=256).astype("f4")
    narrow = "(__ubuf__ bfloat16_t*)fb"
    body = f"vconv_f322bf16r({narrow}, fa, 4, 1, 1, 4, 8); | vconv_bf162f32(fy, {narrow}, 4, 1, 1, 8, 4);"
    assert_array_equal(values(body, A2, a=x), x.astype(bfloat16).astype("f4"))
    y = values("vconv_s642s32(iy, qa, 4, 1, 1, 4, 8);", A2, a=[-100, 2**40, 7], dtype="i8", out="i4")
    assert_array_equal(y[:128], np.resize([-100, 2**31 - 1, 7], 128))


@pytest.mark.parametrize(("chip", "bits", "columns"), [("910", 16, 16), (A2, 32, 8)])
def test_the_scatter_transposes(chip, bits, columns):
    x = np.arange(32 * columns).reshape(16, 2 * columns)
    body = lists((2048, 32), (0, 64)) + f"scatter_vnchwconv_b{bits}(VA0, VA2, 2, 16, 1);"
    assert_array_equal(values(body, chip, a=x, dtype=f"u{bits // 8}"), x.T.ravel())
    # A single repeat adds its strides once.
    y = values(body.replace("VA2, 2,", "VA2, 1,"), chip, a=x, dtype=f"u{bits // 8}")
    assert_array_equal(y[16 * columns :], x.T[columns:].ravel())


PICKED = np.where(COUNT < 100, COUNT, -1)
BITS = f"vcmpvs_lt(wy + 512, fa, 100.f, {ALL}); vector_dup("


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("vbrcb(uy, ua, 1, 8, 4);", COUNT // 8),
        (f"vcopy(uy, ub, {ALL}); | set_mask_count(); set_vector_mask(0, 100); vabs(fy, fa, {ONE});", PICKED),
        (f"{BITS}fb, -1.f, {ONE}); | set_cmpmask(fb); | vsel(fy, fa, wy + 512, {ALL_2}, 1);", PICKED),
        (f"{BITS}uy, 3072, {ONE}); | set_cmpmask(uy); | vsel(fy, fa, fb, {ALL_2}, 2);", PICKED),
        (f"vmaxs(fa, fa, 9.f, {ALL}); | vmins(fy, fa, 99.f, {ALL}, false, false);", COUNT.clip(9, 99)),
        ("vcmax(fy, fa, 4, 1, 1, 8, ONLY_VALUE);", [63, 127, 191, 255]),
        ("vcgmin(fy, fa, 4, 1, 1, 8);", COUNT[::8]),
        ("vreducev2(uy, ua, ua, 4, 1, 2, 8, 0);", COUNT[1::2]),
        (f"vconv_f322s32r(ib, fa, {ALL}); | vshl(ib, ib, 3, {ALL}); | vgather(uy, ub, 4, 8, 2);", COUNT[1::2]),
        ("copy_gm_to_ubuf_align_b32(fy, first + 4, 0, 2, 12, 0, 0, 4, 0);", [1, 2, 3, *[1] * 5, 5, 6, 7, *[5] * 5]),
        ("set_mov_pad_val(0); copy_gm_to_ubuf_align_b32(fy, first + 4, 0, 1, 8, 1, 2, 0, 0);", [0, 1, 2, *[0] * 5]),
        (
            "copy_ubuf_to_gm_align_b32(out, fa, 0, 3, 12, 0, 0, 1, 0); | copy_gm_to_ubuf(fy, out, 0, 1, 2, 0, 0);",
            [0, 1, 2, 16, 17, 18, 32, 33, 34, 0],
        ),
    ],
)
def test_the_910bs_own_instructions(body, expected):
    assert_array_equal(values(body, A2, a=COUNT, b=[-1])[: len(expected)], expected)


@pytest.mark.parametrize("statement", ["hy[0] = ha[0] + hb[0];", "fy[0] = 1.0f / ha[0];", "hy[0] *= (half)2;"])
def test_the_scalar_unit_does_no_arithmetic_in_half(statement):
    assert "line 4: Huawei's compiler refuses scalar arithmetic in half" in run(statement).faults[0]


def test_the_scalar_unit_converts_half():
    body = "half h = ha[0]; float f = h; hy[0] = f + (float)hb[0]; hy[1] = hb[0]; hy[2] = (int)ha[0];"
    assert values(body, a=[1.5], b=[2], dtype="f2")[:3].tolist() == [3.5, 2, 1]


@pytest.mark.parametrize(
    "call", ["vadds(fy + 65536, fa, 1.0f, 0, 1, 1, 8, 8);", "copy_ubuf_to_ubuf(fy + 65536, fa, 0, 0, 1, 0, 0);"]
)
def test_an_empty_instruction_must_still_point_into_ub(call):
    assert run(call, "910B2").faults[0].startswith("out of range: line 4")
