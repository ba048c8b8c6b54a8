"""The name under which weights from elsewhere are kept."""

from pathlib import Path

from anchorprobe.config.arms import Arm
from anchorprobe_core.backbones.checkpoint import REFERENCES_FILE, SEEN_FILE, is_ours, read_card
from anchorprobe_core.storage.hashes import hash_json, remembered_hashes


def name_of_import(arm: Arm, memory: Path) -> str:
    """A hub name is pinned by its first use. Local files count by content, and a factory by what it makes."""
    settings = arm.imports
    assert settings is not None
    identity = settings.identity()
    if settings.path:
        names = [str(file.resolve()) for file in _files_of_weights(settings.path)]
        identity["weights"] = remembered_hashes(names, memory / "imports").astype(str).tolist()
    if arm.factory:
        # The one place where a study needs torch: only running a factory tells what it computes.
        from anchorprobe_core.backbones.factories.fingerprint import fingerprint_of

        file = settings.local_file()
        saved = read_card(file) if file and file.is_file() and is_ours(file) else None
        known = fingerprint_of(arm.factory, saved.completing(settings) if saved else settings)
        own_weights = None if settings.weights else known.weights
        identity["factory"] = [known.computation, known.preprocessing.model_dump(), own_weights]
    return f"imported-{hash_json(identity)[:12]}"


def _files_of_weights(path: Path) -> list[Path]:
    """All that an importer may read for the user's file or folder, whether it is there or not."""
    if path.is_dir():
        return [file for file in sorted(path.iterdir()) if file.suffix in (".safetensors", ".json", ".bin")]
    beside = [path.with_name(name) for name in (REFERENCES_FILE, "config.json", "preprocessor_config.json")]
    record = path.with_name(SEEN_FILE)  # Only if it is there, since the keys of the first release lack it.
    return [path, *beside, record] if record.exists() else [path, *beside]
