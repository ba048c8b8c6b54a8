"""ViT and DINOv2 weights in the transformers layout, renamed for timm."""

import re
from typing import Any

import timm
import torch
from PIL import Image
from torch import Tensor

from anchorprobe_core.backbones.checkpoint import ModelCard
from anchorprobe_core.backbones.importers.from_timm import renamed
from anchorprobe_core.backbones.importers.state_files import Found
from anchorprobe_core.data.pixels.preprocessing import Preprocessing

_SIZES = {192: "tiny", 384: "small", 768: "base", 1024: "large", 1280: "huge"}
_RENAMES = [
    (r"^(vit|dinov2)\.", ""),
    (r"^embeddings\.cls_token", "cls_token"),
    (r"^embeddings\.position_embeddings", "pos_embed"),
    (r"^embeddings\.patch_embeddings\.projection", "patch_embed.proj"),
    (r"^encoder\.layer", "blocks"),
    (r"attention\.output\.dense", "attn.proj"),
    (r"attention\.attention", "attn"),
    (r"intermediate\.dense", "mlp.fc1"),
    (r"output\.dense", "mlp.fc2"),
    (r"layernorm_before", "norm1"),
    (r"layernorm_after", "norm2"),
    (r"layer_scale(\d)\.lambda1", r"ls\1.gamma"),
    (r"^layernorm", "norm"),
    (r"^classifier", "head"),
]
_UNUSED = re.compile(r"embeddings\.mask_token|pooler\..*")


def converts(config: dict[str, Any]) -> bool:
    """Whether timm has the same blocks and classifier. Any other model runs in transformers itself."""
    is_gelu = config.get("hidden_act", "gelu") == "gelu" and not config.get("use_swiglu_ffn")
    has_other_head = any(re.search("MaskedImage|Dinov2ForImage", name) for name in config.get("architectures") or ())
    is_square = isinstance(config.get("image_size", 224), int)
    return config.get("model_type") in ("vit", "dinov2") and is_gelu and is_square and not has_other_head


def convert(config: dict[str, Any], processor: dict[str, Any], given: dict[str, Tensor], follow: str) -> Found:
    """From `config.json`, `preprocessor_config.json` and the state dict."""
    kind = config["model_type"]
    state = {renamed(key, _RENAMES): value for key, value in given.items()}
    state = {key: value for key, value in state.items() if not _UNUSED.fullmatch(key)}
    for key in [key for key in state if ".attn.query." in key]:
        parts = [key.replace("query", part) for part in ("query", "key", "value")]
        if all(part in state for part in parts):
            state[key.replace("query", "qkv")] = torch.cat([state.pop(part) for part in parts])

    width, patch = config["hidden_size"], config["patch_size"]
    suffix = "dinov2" if kind == "dinov2" else config["image_size"]
    name = f"vit_{_SIZES.get(width)}_patch{patch}_{suffix}"
    generic = "vit_base_patch14_dinov2" if kind == "dinov2" else "vit_base_patch16_224"
    labels = config.get("id2label") or {}
    classes = len(state.get("head.bias", ()))
    card = ModelCard(
        backbone=name if timm.is_model(name) else generic,
        backbone_args={
            "patch_size": patch,
            "embed_dim": width,
            "depth": config["num_hidden_layers"],
            "num_heads": config["num_attention_heads"],
            "mlp_ratio": config["mlp_ratio"] if kind == "dinov2" else config["intermediate_size"] / width,
            "qkv_bias": config.get("qkv_bias", True),
        },
        norm_eps=config.get("layer_norm_eps", 1e-6 if kind == "dinov2" else 1e-12),
        num_classes=classes,
        classes=[labels[str(index)] for index in range(classes)] if 0 < classes == len(labels) else None,
        preprocessing=_preprocessing(processor, "" if follow == "timm" else "hf_"),
        origin={"layout": "transformers"},
    )
    return card.with_origin({"own_size": card.preprocessing.image_size}), state


def _preprocessing(processor: dict[str, Any], way: str) -> Preprocessing:
    def side(size: Any) -> int:
        return size if isinstance(size, int) else size.get("shortest_edge") or size["height"]

    resized = side(processor["size"])
    cropped = side(processor["crop_size"]) if processor.get("do_center_crop") else resized
    keeps_aspect = isinstance(processor["size"], dict) and "shortest_edge" in processor["size"]
    normalises = processor.get("do_normalize", True)
    return Preprocessing.model_validate(
        {
            "image_size": cropped,
            "crop_pct": cropped / resized,
            "crop_mode": way + ("center" if keeps_aspect else "squash"),
            "interpolation": Image.Resampling(processor.get("resample", 2)).name.lower(),
            "mean": processor["image_mean"] if normalises else (0, 0, 0),
            "std": processor["image_std"] if normalises else (1, 1, 1),
        }
    )
