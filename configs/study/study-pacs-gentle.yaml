# Study 3 with a gentler warm start: a classifier that starts at zero, and low rates in the early layers.
output: runs/study/pacs-gentle
checkpoint_dir: runs/study/checkpoints
cache_dir: runs/study/cache
seeds: [0, 1, 2]

datasets:
  cifar: {kind: hub, path: data/cifar100, label_column: fine_label}
  pacs: {kind: lists, root: data/pacs}

pretrain:
  dataset: cifar
  init: facebook/dinov2-small
  image_size: 56
  crop_pct: 1.0
  steps: 500
  batch_size: 32
  learning_rate: 5e-4
  layer_decay: 0.6
  warmup: 0.1
  clip_norm: 1
  precision: fp32
  validate_every: 0

models:
  standard: {pretrain: {}}
  anchored: {pretrain: {anchoring: {mask_probability: 0}}}
  masked-uniform: {pretrain: {anchoring: {mask_probability: 0.25, masked_target: uniform}}}
  masked-label: {pretrain: {anchoring: {mask_probability: 0.25, masked_target: label}}, probe: {masked_target: label}}
  frozen: {weights: facebook/dinov2-small, image_size: 56, crop_pct: 1.0}

features: {batch_size: 256}

evaluations:
  plain: {dataset: pacs}
  anchored: {dataset: pacs, probe: {kind: anchored}}
