"""Compile random programs under every layout of both targets, and hold each kernel to its graph's NumPy meaning."""

import argparse
import random
import sys
import tempfile
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from benchmarks.language.draw_program import op_file
from benchmarks.language.random_programs_job import launch
from veritune import targets
from veritune.exports import for_ascendc
from veritune.lang.autodiff import resolve_gradients
from veritune.lang.evaluate import apply, evaluate
from veritune.lang.graph import Value, topological_order
from veritune.lang.operations import COMPARISONS, NUMBER, Extent
from veritune.search.space import Config, Space
from veritune.targets.base import Target
from veritune.targets.cpu.planes import CpuPlanes
from veritune.workers.job import Failure, Job
from veritune.workers.local import Workers
from veritune.workloads.workload import Workload

# The target, its chip, the layout, and shapes that the layout can serve. A layout of None is the first default.
_FEW, _SOME, _MANY = [(37, 6), (130, 3), (16, 1), (70, 13)], [(19, 81), (24, 17), (9, 128)], [(5, 1030), (3, 2100)]
PLACES = [
    ("cpu", None, "rows", _FEW),
    ("cpu", None, "classes", _SOME + _MANY),
    ("cpu", None, None, _FEW + _SOME + _MANY),
    ("ascend-sim", "910", "over_rows", _FEW),
    ("ascend-sim", "910B2", "over_classes", _SOME),
    ("ascend-sim", "910", "wide", _MANY),
    ("cpu", None, "planes", _FEW + _SOME),
    ("cpu", None, "classes", _SOME + _MANY),
    ("ascend-sim", "910B2", None, _FEW + _SOME + _MANY),
    ("ascend-sim", "910", "over_classes", _SOME),
    ("ascend-sim", "910B2", "flat", _FEW + _SOME),
]
# AKG schedules these itself. It refuses many programs and miscompiles some, so they are counted apart.
SCHEDULED_PLACES = [
    ("ascend-sim", "910", "plain", [(32, 6), (16, 32)]),
    ("ascend-sim", "910", "transposed", [(64, 6)]),
    ("ascend-sim", "910", "packed", [(512, 6)]),
    ("ascend-sim", "910", "chunked", [(16, 4096)]),
]
ASCENDC_PLACES = [
    ("ascend-sim", "910B2", "over_rows", [*_FEW, (20011, 3)]),
    ("ascend-sim", "910B2", "over_classes", [*_SOME, (1300, 17)]),
    ("ascend-sim", "910B2", "wide", _MANY),
    ("ascend-sim", "910B2", "flat", [*_FEW, *_SOME, (1300, 81)]),
]
_ROUNDING = 2e-6  # what one operation may lose, a short polynomial included
_NEAR_A_BRANCH = 1e-5
_INEXACT = ("add", "sub", "mul", "div", "exp", "expm1", "log", "log1p", "sqrt", "power", "sin", "cos", "atan", "sum")


@dataclass(frozen=True)
class Case:
    workload: Workload
    target: Target
    config: Config

    def __str__(self) -> str:
        return f"{self.workload} on {self.target.name} {self.target.device}: {self.config}\n{self.workload.op.source}"


def draw(seed: int, folder: Path, scheduled: bool = False, ascendc: bool = False) -> Case:
    """The seeds take the places in turn. A program that the layout cannot serve is drawn again."""
    places = SCHEDULED_PLACES if scheduled else ASCENDC_PLACES if ascendc else PLACES
    name, chip, layout, shapes = places[seed % len(places)]
    target = CpuPlanes.locate() if layout == "planes" else targets.select(name, chip=chip)
    rng, has_column_sums = random.Random(seed), not scheduled and layout != "planes"
    for attempt in range(1000):
        labels = rng.choice([None, None, "dense", "onehot", "index"])
        path = folder / f"program_{seed}_{attempt}.py"
        path.write_text(op_file(rng.getrandbits(32), labels is not None, has_column_sums))
        dtype = rng.choice(["float32", "float32", "float16"])
        workload = Workload.create(f"{path}:op", shape=rng.choice(shapes), dtype=dtype, labels=labels)
        if config := _config(target.space(workload), layout, rng):
            case = Case(workload, target, config)
            return _as_ascendc(case, folder / f"project_{seed}", any_rows=seed % 3 > 0) if ascendc else case
    raise RuntimeError(f"no program fits the layout {layout}")


def _as_ascendc(case: Case, folder: Path, any_rows: bool) -> Case:
    """The same kernel, printed as a project and read back as a user's is."""
    lowered = for_ascendc.most_general(case.workload, case.target, case.config) if any_rows else case.workload
    project = for_ascendc.files(case.workload, case.target, case.config, lowered)
    workload = for_ascendc.as_kernel_of(case.workload, project, folder)
    return Case(workload, case.target, case.target.space(workload).defaults[0])


def _config(space: Space, layout: str | None, rng: random.Random) -> Config | None:
    if layout is None:
        return space.defaults[0]
    for _ in range(300):
        config = {knob.name: rng.choice(knob.values) for knob in space.knobs} | {"layout": layout}
        config |= {"scheduler": "polytops", "vsel": False}  # the others can take minutes
        if point := space.admit(space.point(config)):
            return space.config(point)
    return None


def fault(case: Case, seed: int) -> str | None:
    """Say what is wrong with the case's kernel, if anything is."""
    workers = Workers(1)
    built = workers.run(case.target.build_job(case.workload, case.config))
    if isinstance(built, Failure):
        return f"it does not build: {built.cause}"
    roots = resolve_gradients(list(case.workload.op.trace(case.workload).outputs.values()))
    inputs = _inputs(case.workload, roots, np.random.default_rng(seed))
    ran = workers.run(Job(launch, (case.target, case.workload, case.config, built, inputs), 120))
    if isinstance(ran, Failure):
        return f"it does not run: {ran.cause}"
    faults, outputs = ran
    if faults:
        return faults[0]
    exact, reach = evaluate(roots, inputs), _reach_of_rounding(roots, inputs)
    for root, got in zip(roots, outputs, strict=True):
        kind = np.finfo(got.dtype)
        want, got = np.clip(exact[root].reshape(got.shape), -kind.max, kind.max), np.clip(got, -kind.max, kind.max)
        allowed = 8 * reach[root].reshape(got.shape) + kind.eps * np.abs(want) + 1e-6
        if wrong := np.count_nonzero(~(np.abs(got - want) <= allowed)):
            return f"{wrong} of {got.size} values are wrong, by up to {np.abs(got - want).max():.3g}"
    return None


def _inputs(workload: Workload, roots: list[Value], rng: np.random.Generator) -> dict[str, np.ndarray]:
    """Elements at which a rounding could choose the other branch are drawn again, and now and then their rows."""

    def drawn() -> dict[str, np.ndarray]:
        arrays = {tensor.name: rng.uniform(-2, 2, tensor.shape) for tensor in workload.signature.inputs}
        ids = np.where(rng.random(workload.rows) < 0.2, -100, rng.integers(workload.classes, size=workload.rows))
        one_hot = ids[:, None] == np.arange(workload.classes)
        soft = rng.random(workload.shape) * (rng.random(workload.shape) < 0.5)
        arrays["y"] = {"index": ids, "onehot": one_hot}.get(workload.labels or "", soft)
        return {tensor.name: arrays[tensor.name].astype(tensor.dtype) for tensor in workload.signature.inputs}

    inputs = drawn()
    comparisons = [value for value in topological_order(roots) if value.op in COMPARISONS]

    # Two ways to compute the same number are near each other, even where float64 happens to make them equal.
    def slightly_off(value: Value, factor: float) -> Callable[..., np.ndarray]:
        return lambda *args: apply(value, args, workload.classes) * factor

    inexact = [value for value in topological_order(roots) if value.op in _INEXACT]
    rounded = {value: slightly_off(value, 1 + rng.uniform(-1e-9, 1e-9)) for value in inexact}
    for attempt in range(1, 200):
        values, fresh = evaluate(roots, inputs, overrides=rounded), drawn()
        near = np.zeros(workload.shape, bool)
        for comparison in comparisons:
            a, b = (values[arg] for arg in comparison.args)
            near |= (a != b) & (np.abs(a - b) < _NEAR_A_BRANCH * np.maximum(np.abs(a), np.abs(b)))
        if not near.any():
            break
        rows = near.any(axis=1)
        for tensor in workload.signature.inputs:
            if tensor.extent == Extent.FULL and tensor.name != "y":
                inputs[tensor.name][near] = fresh[tensor.name][near]
            elif tensor.shape[0] == workload.rows and attempt % 10 == 0:
                inputs[tensor.name][rows] = fresh[tensor.name][rows]
    return inputs


def _reach_of_rounding(roots: list[Value], inputs: dict[str, np.ndarray]) -> dict[Value, np.ndarray]:
    """How far each result moves when every operation is off by a little, and every branch stays as it was."""
    exact, rng = evaluate(roots, inputs), np.random.default_rng(0)
    classes = inputs["x"].shape[1]

    def shaken(value: Value) -> object:
        def meaning(*args: np.ndarray) -> np.ndarray:
            if value.type != NUMBER or value.op == "one_hot":
                return exact[value]
            result = apply(value, args, classes)
            size = np.abs(args[0]).sum(axis=int(value.op == "sum"), keepdims=True) if "sum" in value.op else result
            size = np.where(np.isfinite(size), size, 0)  # -inf masks the classes outside a part of a row
            return result + _ROUNDING * (np.abs(size) + 0.1) * rng.uniform(-1, 1, exact[value].shape)

        return meaning

    overrides = {value: shaken(value) for value in topological_order(roots) if value.args}
    runs = [evaluate(roots, inputs, overrides=overrides) for _ in range(6)]  # type: ignore[arg-type]
    return {root: np.max([np.abs(run[root] - exact[root]) for run in runs], axis=0) for root in roots}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--programs", type=int, default=2000)
    parser.add_argument("--scheduled", action="store_true", help="the layouts that AKG schedules, and no others")
    parser.add_argument("--ascendc", action="store_true", help="through the Ascend C printer, with auto-sync off")
    options = parser.parse_args()
    counts, faults = Counter[str](), 0
    with tempfile.TemporaryDirectory() as folder:
        for seed in range(options.first, options.first + options.programs):
            case = draw(seed, Path(folder), options.scheduled, options.ascendc)
            counts[f"{case.target.name} {case.config.get('layout', 'Ascend C')}"] += 1
            if found := fault(case, seed):
                faults += 1
                print(f"\nSeed {seed}: {found}\n{case}", flush=True)
    print(f"{faults} faults in {options.programs} programs: {dict(counts)}")
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main())
