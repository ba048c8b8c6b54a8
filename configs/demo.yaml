# The toy study that `anchorprobe demo` runs: four arms of a small ViT on digits.
# To run it as a file, write its data first: anchorprobe data digits runs/demo/data
output: runs/demo
seeds: [0, 1, 2]
note: This is a toy. A tiny ViT on 16 px digits shows how the tool works, and says nothing about the method.

datasets:
  digits: {kind: folders, root: runs/demo/data, test_fraction: 0.3}

pretrain:
  dataset: digits
  domains: [handwritten]
  backbone: vit_tiny_patch16_224
  backbone_args: {patch_size: 4, embed_dim: 48, depth: 2, num_heads: 3, mlp_ratio: 2}
  image_size: 16
  crop_pct: 1.0
  epochs: 25
  batch_size: 64
  learning_rate: 3e-3
  warmup: 0.1
  clip_norm: 1
  validate_every: 5
  augmentation: {crop: none, flip: false}

models:
  standard: {pretrain: {}}
  anchored: {pretrain: {anchoring: {mask_probability: 0}}}
  masked-uniform: {pretrain: {anchoring: {mask_probability: 0.2, masked_target: uniform}}}
  masked-label: {pretrain: {anchoring: {mask_probability: 0.2, masked_target: label}}}

features:
  batch_size: 256

evaluations:
  digits: {dataset: digits, sources: [handwritten]}
