# The protocols and K of the label-masked ViT of study-fashion, with their inference time, beside the standard models.
output: runs/study/protocols-fashion
checkpoint_dir: runs/study/checkpoints
cache_dir: runs/study/cache
seeds: [0, 1, 2]

datasets:
  fashion: {kind: idx, root: /usr/share/datasets/fashion-mnist}
  subset: {kind: idx, root: /usr/share/datasets/fashion-mnist, limit_per_class: 100, corruptions: {}}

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
  anchoring: {mask_probability: 0.25, masked_target: label}

models:
  default: {pretrain: {}}
  random: {pretrain: {}, sweep: {features.references.count: [1, 16]}}
  other:
    pretrain: {}
    features: {references: {count: 1}}
    sweep: {features.references.protocol: [mean, diverse, nearest, transductive]}
  standard: {pretrain: {anchoring: null}}
  control: {pretrain: {anchoring: null, augmentation: {subtract: 0.25}}}

features: {batch_size: 1024, shard_size: 16384}

evaluations:
  fashion: {dataset: subset, probe: {normalize: standardize}, inference_time: true}
