# DINOv2-small warm-started on CIFAR-100 and probed on PACS, each model also blended half with its start.
# The start is gentle: a classifier at zero, and low rates in the early layers.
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
  follow: timm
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
  standard:
    pretrain: {}
    sweep: &blends {blend: [1.0, 0.5]}
  anchored:
    pretrain: {anchoring: {mask_probability: 0}}
    sweep: *blends
  masked-uniform:
    pretrain: {anchoring: {mask_probability: 0.25, masked_target: uniform}}
    sweep: *blends
  masked-label:
    pretrain: {anchoring: {mask_probability: 0.25, masked_target: label}}
    sweep: *blends
  control:
    pretrain: {augmentation: {subtract: 0.25}}
    sweep: *blends
  frozen: {weights: facebook/dinov2-small, image_size: 56, crop_pct: 1.0, follow: timm}
  pixels: {weights: pixels}

features: {batch_size: 256}

evaluations:
  pacs: {dataset: pacs}
