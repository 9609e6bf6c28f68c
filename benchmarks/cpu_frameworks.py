"""`make bench`: our tuned kernels beside PyTorch, JAX and the memory floor. Output allocation counts for all."""

import argparse
import itertools
from functools import partial

import numpy as np
from matplotlib.figure import Figure

from common import in_turns, save_chart, shape_text, table_header, table_row
from contenders import FRAMEWORKS, Contender, Task
from veritune import targets
from veritune.support import parsing

GOALS: dict[tuple[int, ...], float] = {
    (8, 8732, 6): 15,
    (32, 8732, 6): 15,
    (8, 4718, 12): 5,
    (8, 8732, 21): 4,
    (8, 8732, 81): 2.5,
    (256, 65536): 4,
}
FORWARD_GOAL = 2
OPS, DTYPES = ("focalloss_grad", "focal_loss"), ("float32", "float16")


def goal(task: Task) -> float | None:
    return FORWARD_GOAL if task.op == "focal_loss" else GOALS.get(task.shape)


def draw(leads: dict[Task, float]) -> None:
    figure = Figure((11, 3.8), layout="constrained")
    for panel, op in zip(figure.subplots(1, len(OPS), sharey=True), OPS, strict=True):
        for offset, dtype in zip((-0.2, 0.2), DTYPES, strict=True):
            tasks = [Task(op, shape, dtype) for shape in GOALS]
            bars = panel.bar(np.arange(len(tasks)) + offset, [leads[task] for task in tasks], 0.38, label=dtype)
            panel.bar_label(bars, fmt="%.1f", fontsize=8, padding=2, bbox={"color": "white", "pad": 0})
        places = np.arange(len(GOALS))
        panel.hlines([goal(task) for task in tasks], places - 0.45, places + 0.45, "black", label="goal")
        panel.set_xticks(places, map(shape_text, GOALS), fontsize=8)
        panel.set_title(op)
    figure.axes[0].set_ylabel("times faster than the fastest framework")
    figure.axes[-1].legend()
    save_chart(figure, "cpu.png")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shape", action="append", type=parsing.shape, help="instead of the published shapes")
    parser.add_argument("--op", action="append", choices=OPS)
    parser.add_argument("--dtype", action="append", choices=DTYPES)
    parser.add_argument("--metaschedule", action="store_true", help="also race TVM's own tuner, for some minutes")
    args = parser.parse_args()

    print(f"{targets.select('cpu').device}; times in ms\n")
    contenders = [Contender(name) for name in ("Veritune", *FRAMEWORKS, "floor")]
    verdicts = "lead", "goal", "their best formula", "lead over last-axis formulas"
    table_header("op", "shape", "dtype", *(each.name for each in contenders), *verdicts)
    leads = {}
    for task in itertools.starmap(Task, itertools.product(args.op or OPS, args.shape or GOALS, args.dtype or DTYPES)):
        formulas = {each.name: each.prepare(task) for each in contenders}
        timers = {(each.name, name): partial(each.time, name) for each in contenders for name in formulas[each.name]}
        times = in_turns(timers, rounds=5)
        best = {name: min(times[name, formula] for formula in pair) for name, pair in formulas.items()}
        rival = min(FRAMEWORKS, key=best.__getitem__)
        leads[task] = best[rival] / best["Veritune"]
        usual = min(times[name, formulas[name][1]] for name in FRAMEWORKS) / best["Veritune"]
        figures = [f"{seconds * 1e3:.3g}" for seconds in best.values()]
        verdict = f"{leads[task]:.1f}x", f"{goal(task)}x" if goal(task) else "-", formulas[rival][0], f"{usual:.1f}x"
        table_row(task.op, shape_text(task.shape), task.dtype, *figures, *verdict)
    if not (args.op or args.shape or args.dtype):
        draw(leads)
    if args.metaschedule:
        import metaschedule

        metaschedule.main()


if __name__ == "__main__":
    main()
