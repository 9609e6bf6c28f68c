"""Constants under which kernels are timed only briefly. As a script, this is the command line with them."""

from veritune import cli
from veritune.nightly import timing_verdict
from veritune.tuning import finalists, slowdown

CONSTANTS = [
    (finalists, "_RACE_SECONDS", 0.02),
    (finalists, "_HURRIED_SECONDS", 0.02),
    (finalists, "_REFERENCE_ROUNDS", 0),
    (finalists, "_RETAKES", 0),
    (slowdown, "ROUND_SECONDS", 0.02),
    (timing_verdict, "ROUND_SECONDS", 0.02),
    (timing_verdict, "_GLANCE_SECONDS", 0.01),
]

if __name__ == "__main__":
    for constant in CONSTANTS:
        setattr(*constant)
    cli.main()
