"""Finding the work of earlier releases, where today's rules alone would give it another key."""

from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from anchorprobe.config.experiment import Experiment, dataset_mentions
from anchorprobe.study.report_files import stored_report
from anchorprobe_core.backbones.checkpoint import REFERENCES_FILE, SEEN_FILE, cards_in
from anchorprobe_core.data.manifest import Images, Manifest
from anchorprobe_core.data.pixels.depth import SIXTEEN_BITS
from anchorprobe_core.data.ranging import RANGE_CHOICE
from anchorprobe_core.settings import earlier_defaults
from pretrain.settings import PretrainSettings
from pretrain.training import RUN_FOLDERS


def has_runs_of_0_1(experiment: Experiment) -> bool:
    """Whether its `checkpoint_dir` holds a finished run of one of its recipes, from before versions were stored."""
    origins = (card.origin for card in cards_in(experiment.checkpoint_dir, RUN_FOLDERS).values())
    if not (stored := [origin["recipe"] for origin in origins if "versions" not in origin]):
        return False
    recipes = (recipe for arm in experiment.with_defaults({}).arms.values() for recipe in arm.origin.recipes)
    with earlier_defaults({}):
        keys = [PretrainSettings.of(recipe).key() for recipe in stored]
    return any(recipe.key() in keys for recipe in recipes)


def guarded_in_0_1(experiment: Experiment) -> list[str]:
    """The datasets whose test images it kept out of pretraining: also those that only another arm uses."""
    return [name for _, name in dataset_mentions(experiment)]


def files_beside(weights: Path) -> list[Path]:
    """Those that are in an import's key. The record of seen pictures came later, so it is left out while absent."""
    always = [weights.with_name(name) for name in (REFERENCES_FILE, "config.json", "preprocessor_config.json")]
    return [*always, *filter(Path.exists, [weights.with_name(SEEN_FILE)])]


def regrouped(experiment: Experiment, defaults: Mapping[str, Any], manifests: Iterable[Manifest]) -> Iterator[str]:
    """Why work may be done again in a study that began, with those `defaults`, before images had groups."""
    if "datasets.find_copies" in defaults:
        return
    if not any("n_groups" in cell for cell in stored_report(experiment.output).get("cells", ())):
        yield from (
            f'any work that had a subject or a copy of "{manifest.name}" on two sides of a made split, a fold or a '
            "hold-out, since its scores were wrong; the old files are left as they are"
            for manifest in manifests
            if len((images := Images.join(manifest.grouped)).distinct_groups) < len(images.pictures)
        )


def rescaled(experiment: Experiment, defaults: Mapping[str, Any], manifests: Iterable[Manifest]) -> Iterator[str]:
    """Why work is done again in a study that began, with those `defaults`, before datasets had a range."""
    if "datasets.pixel_range" in defaults or RANGE_CHOICE in str(stored_report(experiment.output).get("choices")):
        return
    for manifest in manifests:
        if manifest.settings.pixel_range == "auto" and manifest.pixel_range not in (None, SIXTEEN_BITS):
            yield (
                f'all work on "{manifest.name}", whose 16-bit images were divided by 257 though their values are from '
                f"{manifest.pixel_range}; the old files are left as they are"
            )
