# The five protocols and K = 1, 4, 16, on the checkpoints of study-pacs.
output: runs/study/protocols-pacs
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
  anchoring: {mask_probability: 0.25, masked_target: uniform}

models:
  default: {pretrain: {}}
  mean: {pretrain: {}, features: {references: {protocol: mean}}}
  random: {pretrain: {}, sweep: {features.references.count: [1, 16]}}
  other:
    pretrain: {}
    sweep:
      features.references.protocol: [diverse, nearest, transductive]
      features.references.count: [1, 4, 16]

features: {batch_size: 256}

evaluations:
  pacs: {dataset: pacs, probe: {normalize: standardize}}
