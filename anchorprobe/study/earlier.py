"""Finding the work of earlier releases, where today's rules alone would give it another key."""

from pathlib import Path

from anchorprobe.config.experiment import Experiment, dataset_mentions
from anchorprobe_core.backbones.checkpoint import REFERENCES_FILE, SEEN_FILE, cards_in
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
    """The data sets whose test images it kept out of pretraining: also those that only another arm uses."""
    return [name for _, name in dataset_mentions(experiment)]


def files_beside(weights: Path) -> list[Path]:
    """Those that are in an import's key. The record of seen pictures came later, so it is left out while absent."""
    always = [weights.with_name(name) for name in (REFERENCES_FILE, "config.json", "preprocessor_config.json")]
    return [*always, *filter(Path.exists, [weights.with_name(SEEN_FILE)])]
