"""Every stage and interface beside its peer: python benchmarks/speed.py DATA

It takes about 45 minutes on two cores, which must be idle. Each part is a script here that also runs alone.
"""

import os
import subprocess
import sys
from pathlib import Path

from harness import parse_arguments

PARTS = (
    "large_index",
    "best_box",
    "small_kernels",
    "collection",
    "workers",
    "one_image",
    "maps_and_kde",
    "evaluators",
    "startup",
    "training",
)
STORING_NOTHING = ("maps_and_kde", "evaluators")
BLAS_OVERRIDES = ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE")


def main() -> int:
    arguments, failed = parse_arguments(__doc__, PARTS), []
    environment = {name: value for name, value in os.environ.items() if name not in BLAS_OVERRIDES}
    for part in arguments.only:
        print(f"\n## {part}\n", flush=True)
        work = () if part in STORING_NOTHING else ("--work", arguments.work)
        command = sys.executable, Path(__file__).with_name(f"{part}.py"), arguments.data, *work
        if subprocess.run(command, env=environment).returncode:
            failed.append(part)
    if failed:
        print(f"\nA check or a target failed in: {', '.join(failed)}")
    return int(bool(failed))


if __name__ == "__main__":
    sys.exit(main())
