"""`anchorprobe data download`."""

from pathlib import Path

from anchorprobe_core.data.domainnet_files import FILES, TERMS, URL
from anchorprobe_core.data.download import download
from anchorprobe_core.data.manifest import chosen_domains
from anchorprobe_core.errors import UserError, unknown
from anchorprobe_core.runtime.terminal import say


def download_dataset(name: str, root: Path, domains: list[str] | None, url: str | None) -> None:
    """Each of `domains` may name several, with commas."""
    if name != "domainnet":
        raise UserError(unknown("dataset to download", name, ["domainnet"]))
    wanted = [domain.strip() for given in domains for domain in given.split(",")] if domains else None
    chosen = chosen_domains([(domain, "train") for domain in FILES], wanted, name)
    say(TERMS)
    download(url or URL, {file: sha256 for domain in sorted(chosen) for file, sha256 in FILES[domain].items()}, root)
