"""What the benchmarks share: inputs, timing in turns, tables and charts."""

import statistics
import time
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import TypeVar

import numpy as np
from matplotlib.figure import Figure

ROOT = Path(__file__).resolve().parents[1]
RESULTS = ROOT / "results"
Key = TypeVar("Key", bound=Hashable)


def inputs(shape: Sequence[int], dtype: str, logits: str = "normal") -> list[np.ndarray]:
    """Logits, one-hot labels and an upstream gradient; the same in every process."""
    rng = np.random.default_rng(0)
    noise = rng.random(shape, np.float32) if logits == "uniform" else rng.standard_normal(shape, np.float32)
    x = {"normal": noise * 3, "uniform": noise, "spread": noise * 80 + 50}[logits]
    y = rng.integers(shape[-1], size=shape[:-1])[..., None] == np.arange(shape[-1])
    return [array.astype(dtype) for array in (x, y, rng.uniform(0.5, 1.5, shape[:-1]))]


def seconds_per_call(action: Callable[[], object], budget: float = 0.06) -> float:
    """The median call, after one that warms the caches and wakes the threads."""
    action()
    samples, deadline = list[float](), time.perf_counter() + budget
    while len(samples) < 2 or time.perf_counter() < deadline:
        start = time.perf_counter()
        action()
        samples.append(time.perf_counter() - start)
    return statistics.median(samples)


def in_turns(timers: Mapping[Key, Callable[[], float]], rounds: int = 7) -> dict[Key, float]:
    """Each contender's median over rounds that take turns, so that the machine's drift falls on all alike."""
    samples = [{name: timer() for name, timer in timers.items()} for _ in range(rounds)]
    return {name: statistics.median(sample[name] for sample in samples) for name in timers}


def table_header(*names: str) -> None:
    table_row(*names)
    print("|---" * len(names) + "|", flush=True)


def table_row(*cells: object) -> None:
    print(f"| {' | '.join(map(str, cells))} |", flush=True)


def save_chart(figure: Figure, name: str) -> None:
    path = ROOT / "docs" / "images" / name
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=100)
    print(f"\nChart: {path.relative_to(ROOT)}")


def shape_text(shape: Iterable[int]) -> str:
    return f"({','.join(map(str, shape))})"
