"""`anchorprobe init`: the shipped recipes, listed or written out."""

from importlib.resources import files
from pathlib import Path

from anchorprobe_core.errors import UserError, unknown
from anchorprobe_core.runtime.terminal import say
from anchorprobe_core.storage.atomic import write_file


def recipes() -> dict[str, Path]:
    """By the file's name, whichever folder it is in. The first recipes, at the top, come first."""
    top = Path(str(files("anchorprobe.recipes")))
    return {path.stem: path for path in sorted(top.glob("*.yaml")) + sorted(top.glob("*/*.yaml"))}


def list_recipes() -> None:
    for name, path in recipes().items():
        say(f"{name:24} {path.read_text(encoding='utf-8').splitlines()[0].lstrip('# ')}")


def write_recipe(name: str, file: Path) -> None:
    known = recipes()
    if name not in known:
        raise UserError(unknown("recipe", name, known))
    if file.exists():
        raise UserError(f'"{file}" exists; choose another name with --to')
    write_file(file, known[name].read_bytes())
    say(f"wrote {file}")
