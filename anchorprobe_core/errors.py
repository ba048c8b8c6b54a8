"""Errors that the user can put right, and the wording they share."""

import difflib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path


class UserError(Exception):
    """Bad input or a bad environment. The command line prints it without a traceback and exits with 2.

    If a model fails for another reason, its own exception is the `__cause__`, unless that arose in another process.
    """


class SharedError(UserError):
    """Raised by all processes at the same point, so that they can go on to other work together."""


class Terminated(BaseException):
    """The process was asked to stop, and has saved its work."""


@contextmanager
def located(where: object) -> Iterator[None]:
    """Put `where`, a file or a config key, in front of any `UserError` raised inside."""
    try:
        yield
    except UserError as error:
        error.args = (f"{where}: {error}",)
        raise


def listing(names: Iterable[object], limit: int = 8) -> str:
    """The first few of `names`, and a count of the rest."""
    texts = [str(name) for name in names]
    rest = f" and {len(texts) - limit:,} more" if len(texts) > limit else ""
    return ", ".join(texts[:limit]) + rest


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}" + ("" if count == 1 else "es" if noun.endswith("s") else "s")


def unknown(kind: str, name: object, choices: Iterable[object], within: str = "") -> str:
    """Say that there is no such `name`, with the nearest valid choice."""
    options = {str(choice).lower(): str(choice) for choice in choices}
    message = f'no {kind} "{name}"' + (f" in {within}" if within else "")
    near = difflib.get_close_matches(str(name).lower(), options, n=1, cutoff=0.5)
    if near:
        message += f'; did you mean "{options[near[0]]}"?'
    if 0 < len(options) <= (8 if near else 40):
        message += f"{' The' if near else '; the'} choices are {', '.join(options.values())}"
    return message


def changed_meanwhile(what: str) -> str:
    return f"{what} has changed since this run began; run again once it is at rest"


def gated(name: str) -> str:
    return f"{name} is gated: accept its terms on its page on the Hugging Face hub, and log in with `hf auth login`"


def run_first(command: str) -> str:
    """Advice for work that is missing. Overrides decide which work that is, and are easily left out."""
    return f"run `anchorprobe {command}` with the same config and overrides"


def require_path(path: Path, kind: str = "folder") -> Path:
    """Return `path` if it is a `kind` ("folder" or "file"); otherwise suggest a neighbour."""
    if path.is_dir() if kind == "folder" else path.is_file():
        return path
    if path.exists():
        raise UserError(f'"{path}" is not a {kind}')
    missing = next(part for part in (path, *path.parents) if part.parent.is_dir())
    names = [entry.name for entry in missing.parent.glob("*")]
    near = difflib.get_close_matches(missing.name, names, n=1)
    hint = f'; did you mean "{missing.parent / near[0] / path.relative_to(missing)}"?' if near else ""
    raise UserError(f'no {kind} "{path}"{hint}')


def first_line(error: BaseException) -> str:
    """A library's error, cut down to fit in one of ours."""
    return str(error).strip().partition("\n")[0] or type(error).__name__
