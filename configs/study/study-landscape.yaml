# Accuracy around the weights of the ViT of study-fashion, on 20 images of each class and corruption.
output: runs/study/landscape
checkpoint_dir: runs/study/checkpoints
cache_dir: runs/study/cache
seeds: [0, 1, 2]

datasets:
  fashion: {kind: idx, root: /usr/share/datasets/fashion-mnist}
  subset: {kind: idx, root: /usr/share/datasets/fashion-mnist, limit_per_class: 20, corruptions: {}}

pretrain:
  dataset: fashion
  backbone: vit_tiny_patch16_224
  backbone_args: {patch_size: 7, embed_dim: 64, depth: 3, num_heads: 4}
  image_size: 28
  crop_pct: 1.0
  mean: [0.286, 0.286, 0.286]
  std: [0.353, 0.353, 0.353]
  steps: 2000
  batch_size: 128
  learning_rate: 2e-3
  clip_norm: 1
  precision: fp32
  validate_every: 5
  augmentation: {crop: none, flip: false}

models:
  standard: {pretrain: {}}
  anchored: {pretrain: {anchoring: {mask_probability: 0}}}
  masked-uniform: {pretrain: {anchoring: {mask_probability: 0.25, masked_target: uniform}}}
  masked-label: {pretrain: {anchoring: {mask_probability: 0.25, masked_target: label}}}
  control: {pretrain: {augmentation: {subtract: 0.25}}}
  trivial: {pretrain: {augmentation: {policy: trivial}}}

features: {batch_size: 1024, references: {count: 1}}

evaluations:
  fashion: {dataset: subset, probe: {kind: none}, landscape: {points: 11}}
