"""A tiny model of every kind that a researcher may bring."""

from pathlib import Path

import torch
import transformers as hf
from safetensors.torch import save_file
from tokenizers import Tokenizer, models, pre_tokenizers, processors

from anchorprobe_core.backbones.factories.factory import Factory
from anchorprobe_core.backbones.importers.load import import_model
from anchorprobe_core.backbones.settings import WeightsSettings
from tests.making import randomised, timm_model

BLOCKS = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 24}
TOWER = BLOCKS | {"image_size": 16, "patch_size": 4}
TEXT = BLOCKS | {"vocab_size": 24, "bos_token_id": 1, "eos_token_id": 3, "pad_token_id": 0}
LABELS = {"id2label": dict(enumerate(["blob", "ring", "train"]))}
SWIN = {"image_size": 16, "patch_size": 2, "embed_dim": 8, "depths": [2, 2], "num_heads": [1, 2], "window_size": 4}
TRANSFORMERS = {
    "clip": ("CLIPModel", {"vision_config": TOWER, "text_config": TEXT, "projection_dim": 6}),
    "siglip": ("SiglipModel", {"vision_config": TOWER, "text_config": TEXT}),
    "registers": ("Dinov2WithRegistersModel", TOWER | {"num_register_tokens": 9}),
    "dinov3": ("DINOv3ViTModel", TOWER | {"num_register_tokens": 2}),
    "swiglu": ("Dinov2Model", TOWER | {"use_swiglu_ffn": True}),
    "mae": ("ViTMAEForPreTraining", TOWER | {f"decoder_{key}": value for key, value in BLOCKS.items()}),
    "deit": ("DeiTModel", TOWER),
    "swin": ("SwinForImageClassification", SWIN | LABELS),
    "resnet": (
        "ResNetForImageClassification",
        {"embedding_size": 4, "hidden_sizes": [8, 12], "depths": [1, 1]} | LABELS,
    ),
}
TRAINABLE = ["timm", "factory", *TRANSFORMERS]
KINDS = [*TRAINABLE, "pixels"]
MYNET = """
import torch
from torch import nn


class Net(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.conv, self.norm = nn.Conv2d(3, 4, 4, 4), nn.BatchNorm2d(4)
        self.act, self.drop, self.out = nn.ReLU(inplace=True), nn.Dropout(0.5), nn.Linear(64, width)
        self.mask_token = nn.Parameter(torch.zeros(4))

    def forward(self, x):
        x = self.act(self.norm(self.conv(x)))
        return self.out(self.drop(x.view(len(x), -1)))


def build(width=10):
    return Net(width)
"""


def write_transformers(kind, folder=None, processor=None):
    """Returns the whole model, as transformers has it."""
    name, options = TRANSFORMERS[kind]
    torch.manual_seed(0)
    model = randomised(getattr(hf, name)(getattr(hf, name).config_class(**options)))
    model.save_pretrained(folder or kind)
    (processor or hf.ViTImageProcessor(size={"height": 16, "width": 16})).save_pretrained(folder or kind)
    return model


def write_two_towers(kind="clip", folder=None):
    """Returns the model and its tokenizer, which knows the classes of the tests' datasets."""
    words = "<pad> <s> <unk> </s> . a photo drawing of blob ring train ant bee cow sea lion circle"
    core = Tokenizer(models.WordLevel({word: place for place, word in enumerate(words.split())}, "<unk>"))
    core.pre_tokenizer = pre_tokenizers.Whitespace()
    core.post_processor = processors.TemplateProcessing("<s> $A </s>", special_tokens=[("<s>", 1), ("</s>", 3)])
    inputs = ["input_ids"] if kind == "siglip" else ["input_ids", "attention_mask"]
    tokenizer = hf.PreTrainedTokenizerFast(tokenizer_object=core, pad_token="<pad>", model_input_names=inputs)
    model = write_transformers(kind, folder)
    tokenizer.save_pretrained(folder or kind)
    return model, tokenizer


def own_module(source=MYNET, seed=1):
    scope = {}
    exec(source, scope)
    torch.manual_seed(seed)
    return randomised(scope["build"]())


def write_model(kind, seed=0):
    """Returns its entry under `models`. Another `seed` writes other weights to the same place."""
    if kind == "pixels":
        return {"weights": "pixels", "image_size": 4 + seed}
    if kind == "factory":
        Path("mynet.py").write_text(MYNET)
        torch.save(own_module(seed=seed).state_dict(), "mynet.pth")
        return {"factory": "mynet.py:build", "weights": "mynet.pth", "image_size": 16, "crop_pct": 1.0}
    if kind == "timm":
        family = {"backbone": "test_resnet", "backbone_args": {}}
        net = timm_model(family)
        save_file((randomised(net) if seed else net).state_dict(), "timm.safetensors")
        return {"weights": "timm.safetensors", "backbone": "test_resnet", "image_size": 16}
    model = write_transformers(kind)
    if seed:
        randomised(model).save_pretrained(kind)
    return {"weights": kind}


def imported(**entry):
    return import_model(WeightsSettings(**entry), Factory(entry["factory"]) if "factory" in entry else None)


def recipe_from(entry, **more):
    """A model that is trained from `entry`, in a config of `write_config`."""
    inputs = {key: value for key, value in entry.items() if key != "weights"}
    return {"backbone": None, "backbone_args": None, "init": entry.get("weights"), **inputs, **more}


def assert_near(found, expected, tolerance=1e-5):
    found, expected = torch.as_tensor(found), torch.as_tensor(expected)
    assert found.shape == expected.shape
    assert (found - expected).norm() <= tolerance * expected.norm()
