"""The command line. Each command imports what it needs, so that help and config errors come at once."""

import sys
from collections.abc import Sequence
from importlib.resources import files
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, NoReturn

import typer
from typer import Argument, Option

from anchorprobe.launcher import TERMINATED, exit_with_launcher, hand_to_launcher
from anchorprobe_core.errors import Terminated, UserError, unknown
from anchorprobe_core.runtime.terminal import printable, say

if TYPE_CHECKING:
    from anchorprobe.study import Study

app = typer.Typer(
    help="Does this backbone transfer better than that one, and is the difference real?",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
app.add_typer(data := typer.Typer(no_args_is_help=True), name="data", help="Get data sets.")
app.add_typer(cache := typer.Typer(no_args_is_help=True), name="cache", help="Look after the feature cache.")

Config = Annotated[Path, Argument(help="The experiment file.")]
Overrides = Annotated[list[str] | None, Argument(metavar="[KEY=VALUE]...", help="Such as pretrain.epochs=5.")]
Processes = Annotated[int | None, Option(min=1, help="Processes on this machine; by default, one for each GPU.")]
OnlyModel = Annotated[str | None, Option(help="Only this model, or this arm of a sweep.")]
OnlySeed = Annotated[int | None, Option(help="Only this seed.")]
ConfigOrCache = Annotated[Path, Argument(help="An experiment file, or a cache folder.")]


def _study(config: Path, overrides: Sequence[str] | None) -> "Study":
    from anchorprobe.experiment import load_experiment

    experiment = load_experiment(config, overrides or ())
    from anchorprobe.study import Study

    return Study(experiment)


def _stage_command(name: str, stages: Sequence[str], summary: str) -> None:
    @app.command(name, help=summary)
    def command(
        config: Config,
        overrides: Overrides = None,
        processes: Processes = None,
        model: OnlyModel = None,
        seed: OnlySeed = None,
    ) -> None:
        study = _study(config, overrides)
        from anchorprobe.stages import Stages

        # A report of one job of an array would overwrite the whole study's.
        chosen = [stage for stage in stages if stage != "report" or (model, seed) == (None, None)]
        if not chosen:
            raise UserError("the report covers every model and seed; leave out --model and --seed")
        Stages(study, processes, model, seed).perform(chosen)


def _recipes() -> dict[str, Path]:
    return {path.stem: path for path in sorted(Path(str(files("anchorprobe.recipes"))).glob("*.yaml"))}


@app.command()
def demo(overrides: Overrides = None, processes: Processes = 1) -> None:
    """Run a whole toy study on built-in digits, with no download."""
    from anchorprobe.stages import STAGES, Stages

    study = _study(_recipes()["demo"], overrides)
    digits(study.experiment.output / "data")
    root = f"datasets.digits.root={str(study.experiment.output / 'data')!r}"
    Stages(_study(_recipes()["demo"], [root, *(overrides or ())]), processes).perform(STAGES)


_stage_command("run", ("pretrain", "extract", "probe", "report"), "Do every stage that is not yet done, then report.")
_stage_command("pretrain", ("pretrain",), "Train the models, resuming any that were interrupted.")
_stage_command("extract", ("extract",), "Cache the features that are missing.")
_stage_command("probe", ("probe",), "Fit and score the heads.")
_stage_command("report", ("report",), "Write the results, tables, figures and page.")


@app.command()
def check(
    config: Config,
    overrides: Overrides = None,
    decode: Annotated[bool, Option("--decode", help="Decode every image in full.")] = False,
    classes: Annotated[bool, Option("--classes", help="Count each class, however many there are.")] = False,
) -> None:
    """Validate the config and the data, and list the work still to do."""
    study = _study(config, overrides)
    from anchorprobe.check import check

    check(study, decode=decode, by_class=classes)


@app.command()
def init(
    recipe: Annotated[str | None, Argument(help="Leave out to list the recipes.")] = None,
    to: Annotated[Path | None, Option(help="File to write; <recipe>.yaml by default.")] = None,
) -> None:
    """Write a shipped recipe as an experiment file to edit."""
    from anchorprobe_core.storage.atomic import write_file

    recipes = _recipes()
    if recipe is None:
        for name, path in recipes.items():
            say(f"{name:24} {path.read_text(encoding='utf-8').splitlines()[0].lstrip('# ')}")
        return
    if recipe not in recipes:
        raise UserError(unknown("recipe", recipe, recipes))
    if (target := to or Path(f"{recipe}.yaml")).exists():
        raise UserError(f'"{target}" exists; choose another name with --to')
    write_file(target, recipes[recipe].read_bytes())
    say(f"wrote {target}")


@app.command()
def export(
    config: Config,
    model: Annotated[str, Option(help="The model to export.")],
    to: Annotated[Path, Option(help="A new folder.")],
    overrides: Overrides = None,
    seed: int = 0,
    evaluation: Annotated[str | None, Option(help="Needed if there are several.")] = None,
    source: Annotated[str | None, Option(help="Needed if there are several.")] = None,
    fold: Annotated[bool, Option("--fold", help="Fold the one reference in, for a stock timm ViT.")] = False,
) -> None:
    """Write backbone, references and a fitted head as one folder, for `anchorprobe.load`."""
    study = _study(config, overrides)
    from anchorprobe.export import export

    export(study, study.run(model, seed), evaluation, source, to, fold)
    say(f"wrote {to}")


@app.command()
def inspect(
    weights: Annotated[str, Argument(help="A checkpoint folder or file, or a name as for `weights`.")],
    backbone: Annotated[str | None, Option(help="The timm name, for a bare timm state dict.")] = None,
    images: Annotated[Path | None, Option(help="Measure on these images, not the saved references.")] = None,
) -> None:
    """Say what a checkpoint is, its spread over references, and its entropy on masked input."""
    from anchorprobe.inspection import describe
    from anchorprobe_core.backbones.settings import WeightsSettings

    for name, value in describe(WeightsSettings(weights=weights, backbone=backbone), images).items():
        say(f"{name + ':':27}{value}")


@data.command()
def download(
    name: Annotated[str, Argument(help="domainnet")],
    root: Annotated[Path, Option(help="Where to unpack it.")] = Path("data/domainnet"),
    domains: Annotated[list[str] | None, Option(help="Such as real,sketch; all six by default.")] = None,
    url: Annotated[str | None, Option(help="A mirror with the same files.")] = None,
) -> None:
    """Fetch, verify and unpack a data set."""
    from anchorprobe_core.data.domainnet_files import FILES, TERMS, URL
    from anchorprobe_core.data.download import download
    from anchorprobe_core.data.manifest import chosen_domains

    if name != "domainnet":
        raise UserError(unknown("data set to download", name, ["domainnet"]))
    wanted = [domain.strip() for given in domains for domain in given.split(",")] if domains else None
    chosen = chosen_domains(FILES, wanted, name)
    say(TERMS)
    download(url or URL, {file: sha256 for domain in chosen for file, sha256 in FILES[domain].items()}, root)


@data.command()
def digits(root: Annotated[Path, Argument(help="Folder to write.")]) -> None:
    """Write the demo's three domains of digits."""
    from anchorprobe_core.data.digits import write_digits

    write_digits(root)


@cache.command("list")
def cache_list(where: ConfigOrCache) -> None:
    """List the feature stores."""
    from anchorprobe.upkeep import list_stores

    list_stores(where)


@cache.command()
def verify(where: ConfigOrCache) -> None:
    """Check every shard against its checksum."""
    from anchorprobe.upkeep import verify

    verify(where)


@cache.command()
def prune(
    configs: Annotated[list[Path], Argument(help="Every experiment that uses the cache.")],
    yes: Annotated[bool, Option("--yes", help="Delete them.")] = False,
) -> None:
    """Show the stores that none of the experiments uses; with --yes, delete them."""
    from anchorprobe.upkeep import prune

    prune(configs, delete=yes)


@cache.command("export")
def cache_export(
    config: Config,
    model: Annotated[str, Option()],
    dataset: Annotated[str, Option()],
    split: Annotated[str, Option()],
    to: Annotated[Path, Option(help="The npz file to write.")],
    overrides: Overrides = None,
    domain: str | None = None,
    seed: int = 0,
    evaluation: Annotated[str | None, Option(help="Apply this evaluation's `features`.")] = None,
) -> None:
    """Write one split's features, labels and ids as an npz file."""
    from anchorprobe.api import features
    from anchorprobe.upkeep import write_npz

    names = {"model": model, "dataset": dataset, "split": split}
    write_npz(features(config, **names, domain=domain, seed=seed, evaluation=evaluation, overrides=overrides or ()), to)


@app.command(hidden=True)
def rank(
    stage: str,
    config: Config,
    overrides: Overrides = None,
    model: OnlyModel = None,
    seed: OnlySeed = None,
    store: list[str] | None = None,
) -> None:
    """Private: what `--processes` runs in each process."""
    from anchorprobe.stages import perform_as_rank

    perform_as_rank(_study(config, overrides), stage, model, seed, store or [])


def _exit(kind: str, message: object, status: int) -> NoReturn:
    if not hand_to_launcher(str(message)):
        for line in str(message).split("\n"):
            print(f"{kind}: {printable(line)}", file=sys.stderr)
    sys.exit(status)


def main() -> None:
    exit_with_launcher()
    try:
        app(prog_name="anchorprobe")
    except (UserError, OSError) as error:
        _exit("error", error, 2)
    except Terminated as stop:
        _exit("stopped", stop, TERMINATED)
