"""What the paper's recipes would cost on an H200 at full speed, from counted operations. Nothing is trained.

python -m benchmarks.recipe_costs
"""

from pathlib import Path

import torch
from torch.utils.flop_counter import FlopCounterMode

from anchorprobe.config.experiment import load_experiment
from anchorprobe_core.backbones import build
from pretrain.settings import PretrainSettings

TRAINING_IMAGES = {"cifar": 50_000, "imagenet": 1_281_167}
FLOPS_A_SECOND = 3.0e14
"""That of ViT-B/16's bare forward passes in bf16, from the figures in the benchmarks' section on a GPU."""
PASSES_A_STEP = 3
"""The backward pass costs two forward ones."""


def flops_an_image(recipe: PretrainSettings) -> int:
    card = build.untrained_card(recipe, small_stem=recipe.small_stem)
    with torch.device("meta"), FlopCounterMode(display=False) as counter:
        build.create(card).net(torch.zeros(2, 3, *[card.preprocessing.image_size] * 2))
    return counter.get_total_flops() // 2


def main() -> None:
    for file in sorted(Path("configs/paper").glob("*.yaml")):
        experiment = load_experiment(file)
        recipes = {str(own.key()): own for arm in experiment.arms.values() for own in arm.origin.recipes}
        runs, recipe = len(recipes) * len(experiment.settings.seeds), next(iter(recipes.values()))
        flops = flops_an_image(recipe)
        hours = PASSES_A_STEP * flops * recipe.epochs * TRAINING_IMAGES[recipe.dataset] / FLOPS_A_SECOND / 3600
        print(f"| `{file.stem}` | {flops / 1e9:.1f} | {recipe.epochs:g} | {hours:.2g} | {runs} | {runs * hours:.3g} |")


if __name__ == "__main__":
    main()
