"""`pattern`: what the levels of a tree of images mean, as in `{domain}/images/{class}`."""

import re
from dataclasses import dataclass

from anchorprobe_core.errors import unknown

NAMES = ("domain", "split", "class", "group", "corruption", "severity")
MAX_STARS = 3
"""In one level. More would take long to match."""
_PIECES = re.compile(r"(\{[^{}]*\}|\*+)")
_FILE_NAME = re.compile(r"\*|.*\.(\*|jpe?g|jfif|png|webp|bmp|tiff?|gif|ppm|pgm|avif)", re.IGNORECASE)


@dataclass(frozen=True)
class Pattern:
    """Matches the first levels of a path. A name takes as much of its level as it can, and `*` as little.

    `{group}` takes as little as holds a digit, or else as little as it can: too large a group leaks nothing.
    """

    levels: tuple[re.Pattern[str], ...]
    names: tuple[str, ...]
    may_name_files: bool
    """Whether its last level may be a file. Otherwise a stray image would be taken for a class."""

    @classmethod
    def parse(cls, text: str, *, short_class: bool = False) -> "Pattern":
        """With `short_class`, the class takes as little as it can."""
        levels = [level for level in text.replace("\\", "/").split("/") if level not in ("", ".")]
        names = tuple(piece[1:-1] for piece in _PIECES.findall(text) if piece.startswith("{"))
        for name in names:
            if name not in NAMES:
                raise ValueError(unknown("name", name, NAMES))
            if names.count(name) > 1:
                raise ValueError(f"it has {{{name}}} twice; put * for one of them")
        if re.search(r"[{}]", _PIECES.sub("", text)):
            raise ValueError("a brace has no partner")
        if re.search(r"\*\*|\}[{*]|\*\{", text):
            raise ValueError("names and * each stand for part of one level, so some text must come between them")
        if any(level.count("*") > MAX_STARS for level in levels):
            raise ValueError(f"a level may have {MAX_STARS} stars at most")
        if ("corruption" in names) != ("severity" in names) or {"corruption"} < {*names} - {
            "severity",
            "class",
            "group",
        }:
            raise ValueError("{corruption} and {severity} go together, in place of {domain} and {split}")
        if "severity" in names and re.search(
            r"\{class\}.*\{(corruption|severity)\}|\{(corruption|severity)\}[^/]*$", text
        ):
            raise ValueError("{corruption} and {severity} name folders above {class}")
        compiled = tuple(_compiled(level, short_class) for level in levels)
        return cls(compiled, names, bool(levels and _FILE_NAME.fullmatch(levels[-1])))

    def depth_of(self, *names: str) -> int:
        """How many levels it takes to have all of `names`."""
        return max(depth for depth, level in enumerate(self.levels, 1) if level.groupindex.keys() & set(names))

    def match(self, path: tuple[str, ...]) -> dict[str, str] | None:
        if len(path) < len(self.levels):
            return None
        found: dict[str, str] = {}
        for level, part in zip(self.levels, path, strict=False):
            if not (match := level.fullmatch(part)):
                return None
            found |= match.groupdict()
        return found


def _compiled(level: str, short_class: bool) -> re.Pattern[str]:
    def translated(piece: str) -> str:
        if not piece.startswith("{"):
            return ".*?" if piece == "*" else re.escape(piece)
        if piece == "{group}":
            return r"(?P<group>\D*\d.*?|.+?)"
        return "(?P<class>.+?)" if short_class and piece == "{class}" else f"(?P<{piece[1:-1]}>.+)"

    return re.compile("".join(map(translated, _PIECES.split(level))), re.IGNORECASE | re.DOTALL)
