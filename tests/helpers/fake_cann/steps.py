"""What the tests run in a worker, since ACL starts only once in a process."""

import numpy as np

from veritune.targets.ascend.card import toolkit
from veritune.targets.ascend.card.kernels import Kernels
from veritune.targets.ascend.card.session import Session


def run_step(step):
    """The eight floats that the step writes to its one buffer, `y`."""
    kernels, found = Kernels([toolkit.compile_kernel(step, "dav-c100")], [step]), np.zeros(8, np.float32)
    session = Session((0,), exclusive=True)
    session.round_trip(lambda addresses: kernels.enqueue([step], addresses, session.stream), {"y": found}, ["y"])
    return found
