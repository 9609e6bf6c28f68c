"""Our own CCE for examples that Huawei timed on an Atlas A2, with the times that it published.

They are in github.com/cannmirror/asc-devkit (0da921b), under examples/01_simd_cpp_api/05_best_practices/. Left out are
the copies into L1, which is not simulated, and the scalar unit's time, since our CCE is not their scalar code.
"""

from dataclasses import dataclass
from typing import Any

TICK_US = 0.02  # bank_conflict_ub counts a clock of 50 MHz
_ADDED, _COPIED = 8192**2, 12288**2


@dataclass(frozen=True)
class Example:
    """`body` loops `turns` times over x, y and z, each block on `step` elements a turn.

    `measured` is in us: a core's mean "total" time, the "task" with its launch, and the time that a pipe was busy.
    """

    body: str
    blocks: int
    turns: float
    step: int
    measured: dict[str, float]
    sample: int = 4  # turns after which the kernel is in its stride
    chip: str = "910B1"  # the examples name 48 cores at 1850 MHz


def _signal(source: str, target: str) -> str:
    return f"set_flag(PIPE_{source}, PIPE_{target}, p); wait_flag(PIPE_{source}, PIPE_{target}, p);"


def _pipeline(buffers: list[tuple[int, int, int]], load: str, work: str, store: str) -> str:
    """Load into a and b, work into c, and store it. `buffers` has the three addresses for each turn of a cycle."""
    count, addresses = len(buffers), ", ".join(str(address) for triple in buffers for address in triple)
    each = f"for (int p = 0; p < {count}; ++p) {{ ACTION(PIPE_V, PIPE_MTE2, p); ACTION(PIPE_MTE3, PIPE_V, p); }}"
    return f"""const int at[] = {{{addresses}}};
    {each.replace("ACTION", "set_flag")}
    for (int i = 0; i < turns; ++i) {{
      int p = i % {count}, start = (block_idx * turns + i) * STEP;
      __ubuf__ half* a = (__ubuf__ half*)(at[3 * p]);
      __ubuf__ half* b = (__ubuf__ half*)(at[3 * p + 1]);
      __ubuf__ half* c = (__ubuf__ half*)(at[3 * p + 2]);
      wait_flag(PIPE_V, PIPE_MTE2, p); {load} {_signal("MTE2", "V")}
      wait_flag(PIPE_MTE3, PIPE_V, p); {work} set_flag(PIPE_V, PIPE_MTE2, p); {_signal("V", "MTE3")}
      {store} set_flag(PIPE_MTE3, PIPE_V, p);
    }}
    {each.replace("ACTION", "wait_flag")}"""


_SINGLE = [(0, 32768, 65536)]
_DOUBLE = [*_SINGLE, (98304, 131072, 163840)]
_DOUBLE_APART = [(0, 32512, 131072), (65536, 98048, 163584)]
_VECTOR_ADD = "vadd(c, a, b, STEP / 128, 1, 1, 1, 8, 8, 8);"
_SCALAR_ADD = "pipe_barrier(PIPE_ALL); for (int j = 0; j < STEP; ++j) c[j] = (float)a[j] + (float)b[j];"


def _add(blocks: int, tile: int, buffers: list[tuple[int, int, int]], work: str = _VECTOR_ADD, **us: float) -> Example:
    """z = x + y on 8192 x 8192 halves."""
    load = "copy_gm_to_ubuf(a, x + start, 0, 1, STEP / 16, 0, 0); copy_gm_to_ubuf(b, y + start, 0, 1, STEP / 16, 0, 0);"
    body = _pipeline(buffers, load, work, "copy_ubuf_to_gm(z + start, c, 0, 1, STEP / 16, 0, 0);")
    return Example(body, blocks, _ADDED / blocks / tile, tile, us)


def _nd2nz(stride: int, **us: float) -> Example:
    """Rearrange 8192 x 8192 halves, 144 rows of 8 blocks at a time."""
    pointers = "(__ubuf__ uint16_t*)c, (__ubuf__ uint16_t*)a"
    body = _pipeline(
        [(0, 0, 73728), (36864, 0, 73728 + 256 * stride)],
        "copy_gm_to_ubuf(a, x + start, 0, 144, 8, 0, 0);",
        f"vcopy({pointers}, 144, {stride}, 1, 1, 8);",
        f"copy_ubuf_to_gm(z + start, c, 0, 8, 144, {stride - 144}, 0);",
    )
    return Example(body, 48, _ADDED / 48 / (144 * 128), 144 * 128, us)


def _load(rows: int, columns: int, passes: int = 1, slices: int = 1, width: int = 12288, **us: float) -> Example:
    """Read 12288 x `width` halves in tiles. Each of the `slices` is read `passes` times before the next.

    A tile's rows follow each other here, as far from whole lines of the cache as the matrix's are.
    """
    gap = 0 if width % 64 == 0 else 64 + width % 64
    body = f"""const int each = turns / {passes * slices};
    for (int i = 0; i < turns; ++i) {{
      int start = (block_idx * turns + i / (each * {passes}) * each + i % each) * STEP;
      copy_gm_to_ubuf_align_b16((__ubuf__ half*)0, x + start, 0, {rows}, {2 * columns}, 0, 0, {2 * gap}, 0);
    }}"""
    turns = passes * _COPIED / 48 / (rows * columns)
    return Example(body, 48, turns, rows * (columns + gap), us, 64 if rows == 1 else max(4, passes * slices))


def _load_on_every_core(**us: float) -> Example:
    """Each core reads all of 6144 x 512 halves, in tiles of 128 x 64. The model cannot tell in which order they do."""
    body = """for (int i = 0; i < turns; ++i)
      copy_gm_to_ubuf_align_b16((__ubuf__ half*)0, x + i * STEP, 0, 128, 128, 0, 0, 0, 0);"""
    return Example(body, 48, 6144 * 512 / (128 * 64), 128 * 64, us)


def sigmoid(elements: int, dtype: str, us: float) -> Example:
    """The plainest kernel: 1 / (1 + exp(-x)) in float32, on tiles of up to 8192 elements with two buffers."""
    turns = max(2, -(-elements // (48 * 8192)))
    tile = -(-elements // (48 * turns * 64)) * 64
    kind, short = {"float16": ("half", "f16"), "bfloat16": ("bfloat16_t", "bf16"), "float32": ("float", "f32")}[dtype]
    x, y, unary = "(__ubuf__ float*)a", "(__ubuf__ float*)c", "STEP / 64, 1, 1, 8, 8"
    before, after = [], []
    if dtype != "float32":
        x = y = "(__ubuf__ float*)b"
        before = [f"vconv_{short}2f32({x}, (__ubuf__ {kind}*)a, STEP / 64, 1, 1, 8, 4)"]
        rounding = "r" if dtype == "bfloat16" else ""
        after = [f"vconv_f322{short}{rounding}((__ubuf__ {kind}*)c, {y}, STEP / 64, 1, 1, 4, 8)"]
    steps = [
        *before,
        f"vmuls({y}, {x}, -1.0f, {unary})",
        f"vexp({y}, {y}, {unary})",
        f"vadds({y}, {y}, 1.0f, {unary})",
        f"vdiv({y}, ones, {y}, STEP / 64, 1, 1, 1, 8, 0, 8)",
        *after,
    ]
    halves = 2 if dtype == "float32" else 1
    body = "__ubuf__ float* ones = (__ubuf__ float*)163840; vector_dup(ones, 1.0f, 1, 1, 1, 8, 8);" + _pipeline(
        [(0, 131072, 32768), (65536, 131072, 98304)],
        f"copy_gm_to_ubuf(a, x + start * {halves}, 0, 1, STEP * {halves} / 16, 0, 0);",
        "".join(f"pipe_barrier(PIPE_V); {step};" for step in steps),
        f"copy_ubuf_to_gm(z + start * {halves}, c, 0, 1, STEP * {halves} / 16, 0, 0);",
    )
    return Example(body, 48, turns, tile, {"task": us}, min(turns, 4), chip="910B2")


def _repeated_add(a: int, b: int, c: int, ticks: int, a_strides: tuple[int, int] = (1, 8)) -> Example:
    """1000 float32 adds of 64 repeats, with the barriers that Huawei's compiler inserts."""
    pointers = ", ".join(f"(__ubuf__ float*)({address})" for address in (c, a, b))
    add = f"vadd({pointers}, 64, 1, {a_strides[0]}, 1, 8, {a_strides[1]}, 8); pipe_barrier(PIPE_V);"
    return Example(f"for (int i = 0; i < turns; ++i) {{ {add} }}", 1, 1000, 16, {"total": ticks * TICK_US})


def _times(task: float, total: float, vector: float, load: float, store: float) -> dict[str, Any]:
    return {"task": task, "total": total, "V": vector, "MTE2": load, "MTE3": store}


EXAMPLES = {
    "add 0, scalar": _add(
        1, 4096, _SINGLE, _SCALAR_ADD, task=1239689.1, total=1239688.63, MTE2=5916.341, MTE3=2485.465
    ),
    "add 1, one core": _add(1, 4096, _SINGLE, **_times(6909.6, 6909.14, 761.65, 6208.762, 2613.205)),
    "add 2, 48 cores": _add(48, 4096, _SINGLE, **_times(306.58, 297.14, 15.885, 215.485, 54.33)),
    "add 3, larger tiles": _add(48, 16384, _SINGLE, **_times(268.5, 261.5, 12.845, 184.369, 57.354)),
    "add 4, two buffers": _add(48, 16384, _DOUBLE, **_times(264.02, 257.56, 12.846, 250.528, 84.988)),
    "add 5, loads bypass L2": _add(48, 16384, _DOUBLE, **_times(187.68, 185.15, 12.846, 175.997, 160.291)),
    "add 6, no bank conflict": _add(48, 16256, _DOUBLE_APART, **_times(184.52, 178.49, 6.954, 171.611, 121.442)),
    "data_copy 1, 128 B": _load(1, 64, task=564.84, MTE2=548.161),
    "data_copy 2, 64 x 128 B": _load(64, 64, task=233.54, MTE2=220.772),
    "data_copy 3, 64 x 2 KiB": _load(64, 1024, task=215.82, MTE2=202.657),
    "data_copy 4, unaligned": _load(64, 1024, width=12287, task=275.3, MTE2=259.047),
    "data_copy 5, four passes": _load(64, 1024, passes=4, task=828.06, total=816.05),
    "data_copy 6, four passes in L2": _load(64, 1024, passes=4, slices=4, task=365.74, total=354.56),
    "data_copy 7, all at one address": _load_on_every_core(task=539.42, MTE2=474.717),
    "data_copy 8, all on the same data": _load_on_every_core(task=328.88, MTE2=307.38),
    "bank_conflict_ub 1, none": _repeated_add(0, 0x10100, 0x20000, 2390),
    "bank_conflict_ub 2, reads in a bank": _repeated_add(0, 0x4000, 0x10000, 4167),
    "bank_conflict_ub 3, reads in a group": _repeated_add(0, 0x10000, 0x14100, 4167),
    "bank_conflict_ub 4, delayed write": _repeated_add(0, 0x10100, 0x4000, 2389),
    "bank_conflict_ub 5, read and write": _repeated_add(0, 0x10100, 0x4020, 3751),
    "bank_conflict_ub 6, in place": _repeated_add(0, 0x10100, 0x10100, 2390),
    "bank_conflict_ub 7, broadcast": _repeated_add(0, 0x10100, 0x10100, 3584, (0, 1)),
    "bank_conflict_ub 8, broadcast apart": _repeated_add(0, 0x10100, 0x10100, 2389, (0, 8)),
    "nd2nz 1, stride 144": _nd2nz(144, **_times(151.42, 138.0, 47.79, 113.856, 76.76)),
    "nd2nz 2, stride 145": _nd2nz(145, **_times(144.0, 131.44, 7.133, 115.405, 76.532)),
}
