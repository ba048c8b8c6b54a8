"""Settling a manifest's names of domains and classes, and saying what was done with them."""

from collections import defaultdict

from anchorprobe_core.data import names
from anchorprobe_core.data.manifest import Images, Manifest
from anchorprobe_core.errors import listing


def settle_domains(manifest: Manifest) -> None:
    if variants := names.same_domains(manifest.parts):
        pieces = defaultdict(list)
        for (domain, split), images in manifest.parts.items():
            pieces[variants.get(domain, domain), split].append(images)
        manifest.parts = {key: Images.join(parts) for key, parts in pieces.items()}
        manifest.notes.append(f"domains that differ only in spelling are matched: {names.as_matches(variants)}")
    domains = manifest.domains()
    for group in names.look_alikes(domains):
        manifest.notes.append(f"{names.quoted(group)} occur side by side, so they stay different domains")
    suspects = [domain for domain in domains if names.mentions_split(domain)]
    if suspects and len(domains) > 1:
        manifest.notes.append(
            f"{names.quoted(suspects)} may be splits, but are read as domains; a split is named train, val or test"
        )


def settle_classes(manifest: Manifest) -> None:
    """Only slips within one part are renamed. Other variants are matched when a head meets them."""
    manifest.spellings = names.main_spellings(part.class_names for part in manifest.parts.values())
    manifest.parts = {key: part.renamed(names.merged(part.class_names)) for key, part in manifest.parts.items()}
    if manifest.spellings:
        matches = names.as_matches(manifest.spellings)
        manifest.notes.append(f"classes that differ only in spelling are matched: {matches}")
    apart = {tuple(sorted(group)) for part in manifest.parts.values() for group in names.look_alikes(part.class_names)}
    if apart:
        groups = listing((" and ".join(f'"{name}"' for name in group) for group in sorted(apart)), 3)
        manifest.notes.append(f"{groups} occur side by side, so they stay different classes")
