# The ViT of study-fashion with a fifth of the training labels wrong, scored by each model's own classifier.
# The data is Debian's dataset-fashion-mnist.
output: runs/study/label-noise
checkpoint_dir: runs/study/checkpoints
cache_dir: runs/study/cache
seeds: [0, 1, 2]

datasets:
  fashion: {kind: idx, root: /usr/share/datasets/fashion-mnist, corruptions: {}}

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
  label_noise: 0.2
  precision: fp32
  validate_every: 5
  augmentation: {crop: none, flip: false}

models:
  standard: {pretrain: {}}
  anchored: {pretrain: {anchoring: {mask_probability: 0}}}
  masked-uniform: {pretrain: {anchoring: {mask_probability: 0.25, masked_target: uniform}}}
  masked-label: {pretrain: {anchoring: {mask_probability: 0.25, masked_target: label}}}
  control: {pretrain: {augmentation: {subtract: 0.25}}}

features: {batch_size: 1024, shard_size: 16384}

evaluations:
  fashion: {dataset: fashion, probe: {kind: none}}
