"""Tune every op of examples/akg_ops.py on the simulator, and report what happens, failures included."""

import argparse
import tempfile
from pathlib import Path

from common import ROOT, table_header, table_row

import veritune
from veritune import registry, wording

FILE = ROOT / "examples" / "akg_ops.py"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("ops", nargs="*", default=list(registry.load(FILE)))
    parser.add_argument("--trials", type=int, default=8)
    args = parser.parse_args()
    table_header("op", "trials", "estimate", "speed-up", "rejects")
    for name in args.ops:
        with tempfile.TemporaryDirectory() as folder:
            try:
                found = veritune.tune(
                    f"{FILE}:{name}", target="ascend-sim", shape=(512, 128), trials=args.trials, results=Path(folder)
                )
            except veritune.VerituneError as error:
                table_row(name, "nothing verified", "-", "-", str(error).rpartition("saved: ")[2])
                continue
        speed_up = wording.ratio(found.record.speed_up if found.record else None)
        table_row(
            name, wording.counts(found.trials), wording.duration(found.time_us), speed_up, wording.counts(found.rejects)
        )


if __name__ == "__main__":
    main()
