"""Finding the work of earlier releases, where today's rules alone would give it another key."""

import re
import zipfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from anchorprobe.config.experiment import Experiment, dataset_mentions
from anchorprobe.study.report_files import stored_report
from anchorprobe_core.backbones.checkpoint import REFERENCES_FILE, SEEN_FILE, ModelCard, cards_in
from anchorprobe_core.backbones.settings import WeightsSettings
from anchorprobe_core.data.manifest import Images, Manifest
from anchorprobe_core.data.pixels.depth import SIXTEEN_BITS
from anchorprobe_core.data.ranging import RANGE_CHOICE
from anchorprobe_core.settings import earlier_defaults
from pretrain.settings import PretrainSettings
from pretrain.training import RUN_FOLDERS

_QUICK_GELU = r"""[."](openai|metaclip_\w+|metaclip2_worldwide|dfn[25]b|laion400m_e32)\b"""
"""The tags of timm's that may need it."""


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
    """The data sets whose test images it kept out of pretraining: also those that only another arm uses."""
    return [name for _, name in dataset_mentions(experiment)]


def files_beside(weights: Path) -> list[Path]:
    """Those that are in an import's key. The record of seen pictures came later, so it is left out while absent."""
    always = [weights.with_name(name) for name in (REFERENCES_FILE, "config.json", "preprocessor_config.json")]
    return [*always, *filter(Path.exists, [weights.with_name(SEEN_FILE)])]


def faults_of_import(card: ModelCard, settings: WeightsSettings) -> Iterator[str]:
    """What may be wrong with a copy of weights that 0.1 made, by the record that it kept."""
    if "importer" in card.origin or "recipe" in card.origin:
        return
    notes, path = " ".join([*card.origin.get("choices", ()), *card.origin.get("warnings", ())]), settings.path
    is_unrecorded = "choices" not in card.origin and path and path.is_file() and path.suffix != ".safetensors"
    if average := not settings.part and not card.anchored and re.search(r"the moving average under (\w+)", notes):
        yield f"it took the moving average, which can lag far behind; `part: {average[1]}` keeps that, and its results"
    elif is_unrecorded:
        yield "it may have taken a moving average, or passed over the file's mean and std"
    if "the arguments saved in" in notes:
        yield "it was not normalised with the mean and std that its file states"
    elif path and not settings.mean and _speaks_of_a_mean(path):
        yield "its file may state another mean and std than it was given"
    beside = path and path.is_dir() and (path / "config.json").is_file()
    told = " ".join(
        [settings.name, card.backbone, (path / "config.json").read_text("latin-1") if path and beside else ""]
    )
    is_untuned = "_clip_" in card.backbone and card.num_classes in (0, 512, 768, 1024, 1280)
    if is_untuned and not re.search("quick|act_layer", card.architecture) and re.search(_QUICK_GELU, told):
        yield "it ran with GELU, and was trained with QuickGELU"
    sides = re.search(r'"input_size":\s*\[\s*\d+,\s*(\d+),\s*(\d+)', told)
    is_oblong = not settings.image_size and ("sapiens2" in told or (sides and sides[1] != sides[2]))
    if is_oblong or re.search(r'deepseek_vit|"border"', told) or "does more than resize" in notes:
        yield "it was given a centred square, where it may need borders or another shape"


def _speaks_of_a_mean(file: Path) -> bool:
    """Whether a key in a torch file ends so, other than batch norm's. In its pickle, q or r follows a new text."""
    with suppress(OSError, zipfile.BadZipFile), zipfile.ZipFile(file) as archive:
        pickled = (archive.read(name) for name in archive.namelist() if name.endswith("/data.pkl"))
        return any(re.search(rb"(?i)(?<!running_)mean[qr]", content) for content in pickled)
    return False


def has_guessed_mean(card: ModelCard) -> bool:
    """0.1 gave a bare ViT timm's default. A study that has work on that file keeps it."""
    if "importer" in card.origin:
        return "guess" in card.origin
    taken = r"taken from (timm's defaults for vit_[a-z0-9]+_patch\d+_\d+, and not from the file): .*mean"
    return any(re.match(taken, text) for text in card.origin.get("choices", ()))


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
    """Why work is done again in a study that began, with those `defaults`, before data sets had a range."""
    if "datasets.pixel_range" in defaults or RANGE_CHOICE in str(stored_report(experiment.output).get("choices")):
        return
    for manifest in manifests:
        if manifest.settings.pixel_range == "auto" and manifest.pixel_range not in (None, SIXTEEN_BITS):
            yield (
                f'all work on "{manifest.name}", whose 16-bit images were divided by 257 though their values are from '
                f"{manifest.pixel_range}; the old files are left as they are"
            )
