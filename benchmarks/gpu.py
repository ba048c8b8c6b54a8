"""Every check and benchmark that needs a GPU."""

import os
import subprocess
import sys

import torch

if __name__ == "__main__":
    if not torch.cuda.is_available():
        sys.exit("no GPU is visible")
    print(f"{torch.cuda.get_device_name()}, torch {torch.__version__}, {os.cpu_count()} cores", flush=True)
    commands = [
        ["pytest", "-q", "-m", "gpu"],
        *([f"benchmarks.{n}"] for n in ("extraction", "training", "solver_scale")),
    ]
    environment = os.environ | {"ANCHORPROBE_GPU": "1"}
    sys.exit(max(abs(subprocess.call([sys.executable, "-m", *command], env=environment)) for command in commands))
