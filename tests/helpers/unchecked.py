"""Stand in for the loader's check, in tests that hold a kernel to PyTorch themselves. It is most of a load's time."""

from veritune.measure.evaluator import Outcome
from veritune.measure.trial import Trial


def examine(evaluator, config, *_, **__):
    """Build the real kernel. It stays out of the cache of verified ones."""
    built = evaluator.workers.run(evaluator.target.build_job(evaluator.workload, config))
    return Outcome(Trial(config=config, status="ok"), built)
