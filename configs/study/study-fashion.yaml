# Does reference masking help? A small ViT from scratch on Fashion-MNIST, under corruptions and against anomalies.
# The data is Debian's dataset-fashion-mnist; for the anomalies: anchorprobe data digits data/digits
output: runs/study/fashion
checkpoint_dir: runs/study/checkpoints
cache_dir: runs/study/cache
seeds: auto
first_seed: 10

datasets:
  fashion: {kind: idx, root: /usr/share/datasets/fashion-mnist, corruptions: {}}
  digits: {kind: folders, root: data/digits, domains: [handwritten]}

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
  validate_every: 0
  augmentation: {crop: none, flip: false}

models:
  standard: {pretrain: {}}
  masked-uniform: {pretrain: {anchoring: {mask_probability: 0.25, masked_target: uniform}}}
  masked-label: {pretrain: {anchoring: {mask_probability: 0.25, masked_target: label}}}
  control: {pretrain: {augmentation: {subtract: 0.25}}}
  pixels: {weights: pixels, image_size: 28, probe: {kind: linear}}

features: {batch_size: 1024, shard_size: 16384, references: {count: 1}}

# The probe decides accuracy. The model's own classifier decides calibration (smoothed ECE under corruption) and
# anomaly rejection (AUROC of the energy), as in the paper. All three use these pairs and this margin.
evaluations:
  corruptions: {dataset: fashion}
  classifier: {dataset: fashion, probe: {kind: none}, anomalies: [digits]}

verdict:
  pairs: [[masked-uniform, standard], [masked-label, standard], [masked-label, control]]
  margin: 2
