"""Each call of our kernel_operator.h, against NumPy, and what it reports. All the snippets share one build."""
# ruff: noqa: E501 - a snippet is one line of the kernel

from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special

from veritune.targets.ascend.chips.chip import find
from veritune.targets.ascend.listing import Listing
from veritune.targets.ascend.program import KernelLaunch
from veritune.targets.ascend.sim import simulator, source

N = 8192
A, B = np.random.default_rng(0).uniform([[-3], [0.1]], [[3], [0.9]], (2, N)).astype("f4")
HALF_A, ROWS = A.astype("f2").astype("f4"), A[:64].reshape(4, 16)
# A snippet sees the floats a, b and y in UB, halves h and g, bytes t, and two idle queues. It leaves its result in y.
KERNEL = """using namespace AscendC;
constexpr int N = 8192;
__global__ void kernel(GM_ADDR first, GM_ADDR second, GM_ADDR out, int32_t snippet) {
  TPipe pipe; TBuf<> aBuf, bBuf, yBuf, hBuf, tBuf; TQue<TPosition::VECIN, 1> inQue; TQue<TPosition::VECOUT, 1> outQue;
  pipe.InitBuffer(aBuf, 4 * N); pipe.InitBuffer(bBuf, 4 * N); pipe.InitBuffer(yBuf, 4 * N);
  pipe.InitBuffer(hBuf, 4 * N); pipe.InitBuffer(tBuf, 2048); pipe.InitBuffer(inQue, 2, 256); pipe.InitBuffer(outQue, 1, 256);
  auto a = aBuf.Get<float>(), b = bBuf.Get<float>(), y = yBuf.Get<float>(), w = hBuf.Get<float>();
  auto h = hBuf.Get<half>(), g = h[N]; auto t = tBuf.Get<uint8_t>(); auto i = hBuf.Get<int32_t>();
  GlobalTensor<float> A, B, Y;
  A.SetGlobalBuffer((__gm__ float*)first); B.SetGlobalBuffer((__gm__ float*)second); Y.SetGlobalBuffer((__gm__ float*)out);
  GM_ADDR absent = nullptr; const auto NONE = RoundMode::CAST_NONE; uint64_t picked; uint32_t wide[] = {4, 16}, column[] = {4, 1}, row[] = {1, 16};
  DataCopy(a, A, N); DataCopy(b, B, N); Duplicate(y, 0.f, N); PipeBarrier<PIPE_ALL>();
  switch (snippet) {
SNIPPETS
  }
  PipeBarrier<PIPE_ALL>(); if (GetBlockIdx() == 0) DataCopy(Y, y, N);
}
"""


def in_half(call):
    return f"Cast(h, a, NONE, N); {call}; Cast(y, g, NONE, N);"


def gelu(x):
    return x * special.expit(1.5957691216057308 * (x + 0.044715 * x**3))


def with_index(value, index):
    return [value, np.array(index, "i4").view("f4")]


SOFTMAX = special.softmax(ROWS[:, :13], axis=1)
UNARY = {
    "Exp": np.exp, "Ln": np.log, "Log": np.log, "Log2": np.log2, "Log10": np.log10, "Sqrt": np.sqrt, "Abs": np.abs,
    "Sigmoid": special.expit, "Tanh": np.tanh, "Gelu": gelu, "Silu": lambda x: x * special.expit(x),
    "FasterGelu": lambda x: x * special.expit(1.702 * x), "Erf": special.erf, "Erfc": special.erfc, "Sin": np.sin,
    "Cos": np.cos, "Tan": np.tan, "Asin": np.arcsin, "Acos": np.arccos, "Atan": np.arctan, "Sinh": np.sinh,
    "Cosh": np.cosh, "Asinh": np.arcsinh, "Atanh": np.arctanh, "Lgamma": special.gammaln,
}  # fmt: skip
SIGNED = {"Relu": lambda x: x.clip(0), "Floor": np.floor, "Ceil": np.ceil, "Round": np.rint, "Trunc": np.trunc}
SIGNED |= {"Sign": np.sign, "Frac": lambda x: x - np.trunc(x), "Gelu": gelu}
BINARY = {"Add": np.add, "Sub": np.subtract, "Mul": np.multiply, "Div": np.divide, "Max": np.maximum}
BINARY |= {"Min": np.minimum, "Fmod": np.fmod, "AddRelu": lambda a, b: (a + b).clip(0)}
BINARY |= {"SubRelu": lambda a, b: (a - b).clip(0), "MulAddDst": np.multiply}
VALUES = {
    **{f"{name}(y, b, 1000);": [*formula(B[:1000]), 0] for name, formula in UNARY.items()},
    **{f"{name}(y, a, 1000);": formula(A[:1000]) for name, formula in SIGNED.items()},
    **{f"{name}(y, a, b, 1001);": [*formula(A, B)[:1001], 0] for name, formula in BINARY.items()},
    "Sigmoid(y, a, t, N);": special.expit(A),
    "Sigmoid(y, a);": special.expit(A),
    "Swish(y, a, N, 2.f);": A * special.expit(2 * A),
    "Power(y, b, a);": B**A,
    "Power(y, a, 3.f, t, 100);": A[:100] ** 3,
    "Power(y, 2.f, a, 100);": 2 ** A[:100],
    "ClampMin(y, a, t, -1.f, N); ClampMax(y, y, 1.f, N);": A.clip(-1, 1),
    "Maxs(y, a, 0, N); Mins(y, y, 1, N); Muls(y, y, 2, N); Adds(y, y, 1, N); Axpy(y, b, 3.f, N);": A.clip(0, 1) * 2 + 1 + 3 * B,
    "LeakyRelu(y, a, 0.5f, N);": np.where(A < 0, A / 2, A),
    "Add(y, a, b, 8, 2, {1, 1, 1, 1, 8, 0});": [*(A[:8] + B[:8]), *(A[64:72] + B[:8]), 0],
    "uint64_t bits[] = {5, 0}; Abs(y, b, bits, 1, {});": [B[0], 0, B[2], 0],
    "SetMaskCount(); SetVectorMask<float, MaskMode::COUNTER>(70); Abs<float, false>(y, b, MASK_PLACEHOLDER, 1, {});": [*B[:70], 0],
    "Cast(h, a, NONE, 64, 2, {1, 1, 4, 8}); Cast(y, h, NONE, 64, 2, {1, 1, 8, 4});": [*HALF_A[:128], 0],
    in_half("Muls(g, h, 2, N)"): 2 * HALF_A,
    "Cast(i, a, RoundMode::CAST_FLOOR, N); ShiftLeft(i, i, 2, N); Cast(y, i, NONE, N);": 4 * np.floor(A),
    "Duplicate(i, 6, 8); Duplicate(i[8], 3, 8); And(i, i, i[8], 16); Cast(y, i, NONE, 8);": [2] * 8,
    "Compare(t, a, b, CMPMODE::GT, N); Select(y, t, a, b, SELMODE::VSEL_TENSOR_TENSOR_MODE, N);": np.maximum(A, B),
    "CompareScalar(t, a, 1, CMPMODE::LT, N); Select(y, t, a, 1.f, SELMODE::VSEL_TENSOR_SCALAR_MODE, 64, 128, {});": A.clip(None, 1),
    **{f"ReduceMax(y, a, w, {n});": [A[:n].max()] for n in (5, 64, 200, 2048 + 64, N - 1)},
    "ReduceMin(y, a, w, 5000, true);": with_index(A[:5000].min(), A[:5000].argmin()),
    "ReduceMax(y, a, w, 10, 3, 16);": [A[:384].reshape(3, 128)[:, :10].max()],
    "ReduceSum(y, b, w, 1001); y.SetValue(1, GetAccVal<float>());": [B[:1001].sum()] * 2,
    **{f"ReduceSum(y, b, w, 64, {n}, 8);": [B[: 64 * n].sum()] for n in (1, 3, 100)},
    "WholeReduceMax(y, a, 64, 4, 1, 1, 8, ReduceOrder::ORDER_ONLY_VALUE);": A[:256].reshape(4, 64).max(1),
    "BlockReduceSum(y, b, 2, 64, 1, 1, 8);": B[:128].reshape(16, 8).sum(1),
    "Sum(y, a, SumParams{4, 16, 13}); Mean(y[8], a, t, {4, 16, 13});": [*ROWS[:, :13].sum(1), *[0] * 4, *ROWS[:, :13].mean(1)],
    "ReduceMax<float, Pattern::Reduce::RA>(y, a, t, wide, true);": ROWS.max(0),
    "SoftMax<float>(y, w, w[64], a, t, SoftMaxTiling{}, {4, 16, 4, 13});": SOFTMAX[0],
    "SoftMax<float>(w, y[32], y, a, SoftMaxTiling{}, {4, 16, 4, 13});": ROWS[:, :13].max(1).repeat(8),
    "LogSoftMax<float>(y, w, w[64], a, t, LogSoftMaxTiling{}, {4, 16, 4, 13});": np.log10(SOFTMAX[0]),
    "BroadCast<float, 2, 1>(y, a, wide, column);": A[:4].repeat(16),
    "Broadcast<float, 2, 0>(a, a, wide, row, t); Adds(y, a, 0, 64);": np.tile(A[:16], 4),
    "Brcb(y, a, 2, {1, 8});": A[:16].repeat(8),
    "Copy(y, a, 64, 2, {1, 0, 8, 1});": A[:16].reshape(2, 8).repeat(8, 0).ravel(),
    "CreateVecIndex(y, 5, 203);": [*range(5, 208), 0],
    "ArithProgression(i, 0, 8, 100); Gather(y, a, i.ReinterpretCast<uint32_t>(), 4, 100);": A[1:200:2],
    "GatherMask(y, a, 2, true, 10, {1, 2, 8, 0}, picked); y(10) = picked;": [*A[1:10:2], *A[65:74:2], 10],
    "CompareScalar(t, a, 0, CMPMODE::GT, N); GatherMask(y, a, t.ReinterpretCast<uint32_t>(), true, 999, {1, 1, 8, 8}, picked);": [*A[:999][A[:999] > 0], 0],
    "Cast(h, a, NONE, 256); Transpose(g, h); Cast(y, g, NONE, 256);": HALF_A[:256].reshape(16, 16).T.ravel(),
    "LocalTensor<float> to[16], from[16]; for (int k = 0; k < 16; ++k) to[k] = y[8 * k], from[k] = a[8 * k]; TransDataTo5HD(to, from, {});": A[:128].reshape(16, 8).T.ravel(),
    "DataCopyPad(y, A[1], {1, 8, 0, 0, 0}, {true, 1, 2, 7.f});": [7, A[1], A[2], *[7] * 5, 0],
    "DataCopy(y, a, {2, 1, 1, 0});": [*A[:8], *A[16:24]],
    "y.SetValue(0, A.GetValue(3) + ((__gm__ float*)second)[4] + !absent); *(__ubuf__ float*)y.GetPhyAddr(1) = 2;": [A[3] + B[4] + 1, 2],
    "vadds((__ubuf__ float*)y.GetPhyAddr(), (__ubuf__ float*)0, 1.f, 1, 1, 1, 8, 8);": A[:64] + 1,
    "InitGlobalMemory(Y, 3000, 4.f); DataCopy(y, Y, 3000);": [4] * 3000 + [0],
    "TBufPool<TPosition::VECCALC> pool; TBuf<> part; pipe.InitBufPool(pool, 64); pool.InitBuffer(part, 64);"
    " Abs(part.Get<float>(), b, 16); Abs(y, part.Get<float>(), 16);": B[:16],
}  # fmt: skip
ROUGH_VALUES = {
    in_half("Tanh(g, h, t, N)"): np.tanh(HALF_A),
    in_half("Gelu<half, true>(g, h, N)"): gelu(HALF_A),
    in_half("Erf(g, h, N)"): special.erf(HALF_A),
    "Exp<float, 12>(y, a, t, N);": np.exp(A),
    "Rsqrt(y, b, N); Reciprocal(y, y, N);": np.sqrt(B),
}
AMONG_CORES = (
    "InitOutput(Y[8 * GetBlockIdx()], 8, 0.f); auto x = inQue.AllocTensor<float>(); inQue.FreeTensor(x); SyncAll();"
    " SetAtomicAdd<float>(); DataCopy(Y, b, 24); SetAtomicNone(); SyncAll(); DataCopy(y, Y, 24); SyncAll();"
)
TAKE = "auto x = inQue.AllocTensor<float>();"
REPORTS = {
    f"{TAKE} DataCopy(x, A, 8); Abs(y, x, 8);": "inQue + 0 bytes, block 0: V reads what MTE2 writes on k.cpp:LINE, and no flag or barrier orders them; an EnQue and DeQue on inQue is likely missing",
    f"{TAKE} Duplicate(x, 1, 8); DataCopy(Y, x, 8);": "SetFlag and WaitFlag<HardEvent::V_MTE3>",
    "DataCopy(w, A, 8); DataCopy(w, B, 8);": "put PipeBarrier<PIPE_MTE2>() between them",
    f"{TAKE} inQue.FreeTensor(x); inQue.FreeTensor(x);": "queue misuse: k.cpp:LINE, inQue + 0 bytes",
    f"{TAKE} outQue.FreeTensor(x);": "not this queue's",
    # A queue that sets the same flag only warns, so the run goes on to the next report.
    f"{TAKE} inQue.EnQue(x); inQue.DeQue(); auto twin = inQue; pipe.InitBuffer(twin, 1, 32); twin.FreeTensor(x);"
    " Abs(y[1], a, 8);": "misaligned",
    f"{TAKE} inQue.EnQue(x); inQue.EnQue(inQue.AllocTensor<float>());": "at its depth of 1",
    "outQue.DeQue<float>();": "never ends: k.cpp:LINE, outQue + 0 bytes, block 0: DeQue waits for ever",
    "outQue.AllocTensor<float>(); outQue.AllocTensor<float>();": "never ends: k.cpp:LINE, outQue",
    "TBuf<> late; late.Get<float>();": "has had no InitBuffer",
    "TBuf<> big; pipe.InitBuffer(big, 65536); big.Get<float>();": "inQue 2 x 256, outQue 1 x 256, big 1 x 65,536)",
    "TQue<TPosition::A1, 1> cube; pipe.InitBuffer(cube, 1, 32);": "cube unit: k.cpp:LINE",
    "for (int k = 0; k < 9; ++k) pipe.AllocEventID<HardEvent::V_S>();": "out of events",
    "Exp(i, i, 8);": "not on this chip: k.cpp:LINE, block 0: this call is a vexp, which does not take int32_t",
    "Cast(y, h, RoundMode::CAST_RINT, 8);": "Cast does not take this RoundMode",
    "Abs(y[1], a, 8);": "misaligned: k.cpp:LINE, yBuf + 4 bytes",
    "DataCopy(y, A, 9);": "dropped tail: k.cpp:LINE, yBuf + 0 bytes, block 0: DataCopy rounds 36 bytes down to 32",
    "Compare(t, a, b, CMPMODE::GT, 100);": "rounds its count of 100 down to whole repeats of 64",
    f"{TAKE} Duplicate(x, 1, 65);": "tensor overrun: k.cpp:LINE, inQue + 0 bytes",
    "y.SetValue(0, ((__gm__ float*)first)[N + 100]);": "first + 0 bytes, block 0: 4 bytes at offset 33168 of 32768",
    "*(__gm__ float*)first = 1;": "input changed",
    "y.SetValue(0, *absent);": "a scalar access through a null pointer",
    'assert(N < 0, "no");': "assertion failed: k.cpp:LINE, block 0: N < 0",
}
NEED_AUTO_SYNC = {
    "Abs(y, a, 8); Abs(y, y, 8);": 1,
    "Abs(y, a, 8); Abs(w, a, 8);": 0,
    "Abs(y, a, 8); y.SetValue(0, y.GetValue(1)); Abs(w, y, 8);": 2,
    "DataCopy(y, A, 8); w(0) = y(0);": 1,
    "y.SetValue(0, 1); DataCopy(Y, y, 8);": 1,
}
SNIPPETS = [*VALUES, *ROUGH_VALUES, AMONG_CORES, *REPORTS, *NEED_AUTO_SYNC]
TEXT = KERNEL.replace("SNIPPETS", "\n".join(f"case {n}: {{ {body} }} break;" for n, body in enumerate(SNIPPETS)))
LISTING = Listing(tuple(("k.cpp", n + 1) for n in range(TEXT.count("\n"))), {"k.cpp": TEXT})
STEP = KernelLaunch(TEXT, 1, ["first", "second", "out", "snippet"], ["out"], listing=LISTING)
CHIP = find("910B2")


@cache
def library(auto_sync):
    return simulator.load(source.compile_kernel(replace(STEP, auto_sync=auto_sync), CHIP))


def run(snippet, auto_sync=True, blocks=1):
    y, step = np.zeros(N, "f4"), replace(STEP, block_dim=blocks, scalars={"snippet": SNIPPETS.index(snippet)})
    return simulator.launch(library(auto_sync), step, CHIP, {"first": A, "second": B, "out": y}), y


@pytest.mark.parametrize("snippet", [*VALUES, *ROUGH_VALUES])
def test_a_call_gives_numpys_values(snippet):
    report, y = run(snippet)
    expected, tolerance = (VALUES[snippet], 3e-6) if snippet in VALUES else (ROUGH_VALUES[snippet], 6e-3)
    assert report.faults == report.warnings == []
    assert_allclose(y[: len(expected)], expected, rtol=tolerance, atol=1e-6)
    assert "true);" not in snippet or y[1] == expected[1]  # an index is a subnormal float


def test_cores_clear_an_output_wait_and_add_to_it():
    report, y = run(AMONG_CORES, blocks=3)
    assert report.faults == report.warnings == []
    assert_allclose(y[:24], 3 * B[:24], rtol=1e-6)


@pytest.mark.parametrize("snippet", REPORTS)
def test_a_mistake_is_reported_in_the_users_terms(snippet):
    report, line = run(snippet)[0], TEXT[: TEXT.index(f"{{ {snippet} }}")].count("\n") + 1
    assert REPORTS[snippet].replace("LINE", str(line)) in (report.faults + report.warnings)[0].text


@pytest.mark.parametrize(("snippet", "added"), NEED_AUTO_SYNC.items())
def test_auto_sync_adds_only_what_a_conflict_needs(snippet, added):
    on, off = run(snippet)[0], run(snippet, auto_sync=False)[0]
    assert on.faults == [] and {fault.kind for fault in off.faults} == ({"hazard"} if added else set())
    assert on.counts["syncs"] - off.counts["syncs"] == added
    assert (on.blocks[0][0] > off.blocks[0][0]) == bool(added)
