"""Small pretrainings that share one GPU under `--jobs`, beside the same ones in turn."""

import subprocess
import tempfile
from pathlib import Path

from anchorprobe_core.runtime.starting import PYTHON
from benchmarks.measure import DRY_RUN, seconds, study_in, write_jpegs

RUNS, STEPS, BATCH = (2, 2, 8) if DRY_RUN else (4, 400, 128)
SMALL_VIT = {"patch_size": 4, "embed_dim": 64, "depth": 2, "num_heads": 2}


def main() -> None:
    recipe = {"dataset": "data", "backbone": "vit_tiny_patch16_224", "backbone_args": SMALL_VIT, "image_size": 32}
    recipe |= {"steps": STEPS, "batch_size": BATCH, "augmentation": {"crop": "pad"}, "workers": 0}
    with tempfile.TemporaryDirectory() as name:
        write_jpegs(Path(name, "data"), max(100, 8 * BATCH), (32, 32))
        config = study_in(Path(name), seeds=list(range(RUNS)), models={"m": {"pretrain": recipe}}).experiment.path

        def took(jobs: int) -> float:
            command = [*PYTHON, "-m", "anchorprobe", "pretrain", config, f"output={name}/{jobs}", f"--jobs={jobs}"]
            return seconds(lambda: subprocess.run(command, check=True, stdout=subprocess.DEVNULL))

        together, in_turn = took(RUNS), took(1)
    print(f"{RUNS} small pretrainings of {STEPS} steps, side by side: {in_turn / together:.2f}x their rate in turn")


if __name__ == "__main__":
    main()
