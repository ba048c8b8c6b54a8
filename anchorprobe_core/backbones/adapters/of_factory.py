"""The user's own module as a backbone."""

import torch

from anchorprobe_core.backbones.adapters.headed import BODY, Headed, HeadedBackbone, under
from anchorprobe_core.backbones.backbone import State, load_strictly, tensors_of
from anchorprobe_core.backbones.checkpoint import ModelCard
from anchorprobe_core.backbones.factories.factory import Factory
from anchorprobe_core.backbones.factories.fingerprint import require_unchanged
from anchorprobe_core.backbones.factories.modules import left_to_chance, module_of
from anchorprobe_core.errors import UserError


class FactoryBackbone(HeadedBackbone):
    def __init__(self, card: ModelCard, state: State | None, factory: Factory | None, drop_path: float = 0.0) -> None:
        if factory is None:
            raise UserError(
                f"this {card.backbone} was made by a factory, and no code is taken from a checkpoint; "
                'name it again, as in factory="mynet.py:build", or with --factory'
            )
        if drop_path:
            raise UserError("drop_path cannot reach into a factory's module; give the factory its own in backbone_args")
        self.card, self.factory = card.model_copy(update={"anchored": False}), factory
        if state is not None:
            require_unchanged(factory, card.backbone_args, card.preprocessing.shape)
        self.body = module_of(factory, card.backbone_args)
        self.net = Headed(self.body).eval()
        if card.anchored:
            self.anchor(warm_start=True)
        if state is not None:
            load_strictly(self.body, under(BODY, state))
        self.add_classifier(state)

    def redraw(self) -> bool:
        drawn = left_to_chance(self.factory, self.card.backbone_args, seed=int(torch.randint(1, 2**31, ())))
        load_strictly(self.body, tensors_of(self.body) | drawn)
        return any(f"{name}.weight" in drawn for name in self.stems())

    def prepare_training(self, *, checkpointing: bool, layer_decay: bool) -> None:
        if layer_decay:
            raise UserError("layer_decay needs the order of the blocks, which a factory's module does not tell")
        self.freeze_idle_weights()
        if checkpointing:
            if not hasattr(self.body, "set_grad_checkpointing"):
                raise UserError(f"gradient_checkpointing needs a `set_grad_checkpointing` in {self.card.backbone}")
            self.body.set_grad_checkpointing(True)
