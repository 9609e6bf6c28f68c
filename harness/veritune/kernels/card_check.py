"""Run the same kernels on a card and on the simulator, or only compile them for a card."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from veritune.checking.suite import Suite, require_memory
from veritune.measure.evaluator import Evaluator
from veritune.search.space import Config
from veritune.targets.ascend.card import questions
from veritune.targets.ascend.card.target import Ascend
from veritune.workers.job import Failure, Job
from veritune.workers.local import Workers
from veritune.workloads.workload import Workload

CASES = [(op, dtype) for op in ("focal_loss", "focalloss_grad") for dtype in ("float16", "float32")]
_QUESTION_SECONDS = 120


@dataclass(frozen=True)
class Row:
    """`cause` says why a kernel that is right in the simulator failed in CANN's compiler or on the card."""

    workload: str
    config: Config
    cause: str
    measured_us: float | None = None
    estimated_us: float | None = None
    measured_over_estimated: float | None = None
    warnings: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Answer:
    """`inputs` and `outputs` are the float32 values on the card, as hexadecimal little-endian bytes."""

    question: str
    cause: str
    card: str = ""
    simulator: str = ""
    inputs: str = ""
    outputs: str = ""


def compare(card: Ascend, shape: str) -> Iterator[Row]:
    model, workers = card.shortlist_target(), Workers()
    for workload, configs in _cases(card, shape):
        require_memory(workload)
        suite = Suite(workload, 0, card.domain(workload, configs[0]))
        simulated = [trial for trial in Evaluator(model, suite, workers).evaluate(configs) if trial.time_us]
        measured = Evaluator(card, suite, workers).evaluate([trial.config for trial in simulated])
        for estimate, trial in zip(simulated, measured, strict=True):
            ratio = trial.time_us / estimate.time_us if trial.time_us and estimate.time_us else None
            shown = card.space(workload).applying(trial.config)
            yield Row(str(workload), shown, trial.cause, trial.time_us, estimate.time_us, ratio, estimate.warnings)


def ask(card: Ascend) -> Iterator[Answer]:
    """Each question has a process of its own, so that one which faults does not spoil the next."""
    workers = Workers()
    for name, question in questions.QUESTIONS.items():
        assumed = question.answer(question.inputs, questions.run_on_simulator(name, card.chip))
        found = workers.run(Job(questions.run_on_card, (name, card.chip, card.device_ids), _QUESTION_SECONDS))
        if isinstance(found, Failure):
            yield Answer(name, found.cause, simulator=assumed)
        else:
            answer = question.answer(question.inputs, found)
            yield Answer(name, "", answer, assumed, question.inputs.tobytes().hex(), found.tobytes().hex())


def compile_only(target: Ascend, shape: str) -> Iterator[Row]:
    """Both lowerings' source, and a kernel of the hand-written kind."""
    workers, question = Workers(), next(iter(questions.QUESTIONS))
    cases = [(workload, config) for workload, configs in _cases(target, shape) for config in configs]
    jobs: list[tuple[str, Config, Job]] = [
        (str(workload), target.space(workload).applying(config), target.build_job(workload, config))
        for workload, config in cases
    ]
    jobs.append((question, {}, Job(questions.compile_for_card, (question, target.chip), _QUESTION_SECONDS)))
    for (name, config, _), built in zip(jobs, workers.map(lambda case: workers.run(case[2]), jobs), strict=True):
        yield Row(f"{name} for the {target.chip.name}", config, built.cause if isinstance(built, Failure) else "")


def _cases(target: Ascend, shape: str) -> Iterator[tuple[Workload, list[Config]]]:
    """The default and the baseline stress different pipes, so together they test most of the cycle model."""
    for op, dtype in CASES:
        workload = Workload.create(op, shape=shape, dtype=dtype)
        space = target.space(workload)
        yield workload, [space.defaults[0], space.baselines[0]]
