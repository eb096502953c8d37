"""Peak memory of `damm precompute` on few and on many images, with the tests' tiny models.

Run it with `PYTHONPATH=tests`.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import typer


def main(counts: str = "500,5000") -> None:
    with tempfile.TemporaryDirectory() as scratch:
        # In a process of its own, as a child's peak starts from what its parent holds.
        prepare = (
            "import sys, pathlib, tiny_models, toy_world; tiny_models.detr('detr'); tiny_models.sam2('sam2');"
            "toy_world.write_dataset(pathlib.Path('toys'), train=int(sys.argv[1]), val=1)"
        )
        sizes, paths = sorted(map(int, counts.split(","))), os.environ["PYTHONPATH"].split(os.pathsep)
        environment = os.environ | {"PYTHONPATH": os.pathsep.join(str(Path(one).resolve()) for one in paths)}
        subprocess.run([sys.executable, "-c", prepare, str(sizes[-1])], cwd=scratch, env=environment, check=True)
        for count in sizes:
            options = f"--proposer ./detr --segmenter ./sam2 --set tiling.mode=never --limit {count} --cache {count}"
            process = subprocess.Popen(
                [Path(sys.executable).parent / "damm", "precompute", "toys", *options.split()], cwd=scratch
            )
            print(f"{count:,} images: {os.wait4(process.pid, 0)[2].ru_maxrss / 1024:.0f} MB at the peak")


if __name__ == "__main__":
    typer.run(main)
