"""Stand in for `loader._verified` in tests that hold a kernel to PyTorch themselves. The check is most of a load."""

from veritune.measure.evaluator import Outcome
from veritune.measure.trial import Trial
from veritune.workers.local import Workers


def build(suite, target, config, *_):
    """Build the real kernel. It stays out of the cache of verified ones."""
    return Outcome(Trial(config=config, status="ok"), Workers().run(target.build_job(suite.workload, config)))
