"""The text tower of a two-tower model. It is read where the model came from, and only to describe classes."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers

from anchorprobe_core.backbones.adapters.of_transformers import pretrained, quietly
from anchorprobe_core.backbones.settings import files_of_folder
from anchorprobe_core.errors import UserError, first_line
from anchorprobe_core.runtime.devices import Device
from anchorprobe_core.runtime.loading import cut
from anchorprobe_core.runtime.precision import tf32
from anchorprobe_core.storage.hashes import hash_file, hash_json

_BATCH = 32


def hash_of_folder(folder: Path) -> str:
    return hash_json([hash_file(str(file)) for file in files_of_folder(folder)])


def tokenised(folder: Path, texts: Sequence[Sequence[str]]) -> Any:
    """Of each class's prompts in turn. Refused if one is too long, or if two classes come out alike."""
    try:
        with quietly():
            config = transformers.AutoConfig.from_pretrained(folder, trust_remote_code=False)
            tokenizer = transformers.AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
    except Exception as error:  # Its errors share no base class.
        raise UserError(
            f"zero-shot needs the tokenizer of {folder}, which does not load: {first_line(error)}"
        ) from error
    flat, longest = [text for own in texts for text in own], config.text_config.max_position_embeddings
    padding: dict[str, Any] = {"padding": True}
    if config.model_type.startswith("siglip"):  # It reads its last token, so it must be padded as in its training.
        flat, padding = [text.lower() for text in flat], {"padding": "max_length", "max_length": longest}
    with quietly():
        rows = tokenizer(flat)["input_ids"]
    if too_long := [text for text, ids in zip(flat, rows, strict=True) if len(ids) > longest]:
        raise UserError(f'the prompt "{too_long[0]:.80}" is longer than the {longest} tokens that the model takes')
    firsts: dict[tuple[int, ...], str] = {}
    for own, ids in zip(texts, rows[:: len(texts[0])], strict=True):
        if (other := firsts.setdefault(tuple(ids), own[0])) != own[0]:
            raise UserError(
                f'the tokenizer in {folder} reads "{other}" and "{own[0]}" alike. Either its vocabulary is not in that '
                "folder, or it lacks these words; then give others in probe.names"
            )
    return tokenizer(flat, return_tensors="pt", **padding)


@torch.no_grad()
def embedded(folder: Path, texts: Sequence[Sequence[str]], device: Device) -> tuple[np.ndarray, float]:
    """The embeddings [C, P, E] of each class's prompts, and the model's factor from cosines to logits."""
    inputs, parts = tokenised(folder, texts), []
    model = pretrained(transformers.AutoModel, str(folder))[0].to(device.place)
    for rows in cut(range(len(inputs["input_ids"])), _BATCH):
        batch = {name: device.put(values[rows.start : rows.stop]) for name, values in inputs.items()}
        with tf32(allowed=False):
            parts.append(model.get_text_features(**batch).pooler_output.cpu().numpy())
    return np.concatenate(parts).reshape(len(texts), len(texts[0]), -1), float(model.logit_scale.exp())
