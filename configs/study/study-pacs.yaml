# A warm start that damages DINOv2-small's features: a random classifier, and one rate for all layers.
# The study uses study-pacs-gentle, and so should your own warm start.
output: runs/study/pacs
checkpoint_dir: runs/study/checkpoints
cache_dir: runs/study/cache
seeds: [0, 1, 2]

datasets:
  cifar: {kind: hub, path: data/cifar100, label_column: fine_label}
  pacs: {kind: lists, root: data/pacs}

pretrain:
  dataset: cifar
  init: facebook/dinov2-small
  follow: timm
  zero_head: false
  image_size: 56
  crop_pct: 1.0
  steps: 500
  batch_size: 32
  learning_rate: 5e-5
  warmup: 0.1
  clip_norm: 1
  precision: fp32
  validate_every: 2

models:
  standard: {pretrain: {}}
  anchored: {pretrain: {anchoring: {mask_probability: 0}}}
  masked-uniform: {pretrain: {anchoring: {mask_probability: 0.25, masked_target: uniform}}}
  masked-label: {pretrain: {anchoring: {mask_probability: 0.25, masked_target: label}}, probe: {masked_target: label}}
  frozen: {weights: facebook/dinov2-small, image_size: 56, crop_pct: 1.0, follow: timm}

features: {batch_size: 256}

evaluations:
  plain: {dataset: pacs, probe: {normalize: standardize}}
  anchored: {dataset: pacs, probe: {kind: anchored, normalize: standardize}}
