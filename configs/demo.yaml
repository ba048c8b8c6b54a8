# The toy experiment that `anchorprobe demo` runs: a small ResNet trained in five ways on digits, beside raw pixels.
# To run it as a file, write its data first: anchorprobe data digits runs/demo/data
# The recipe was chosen by the standard model alone, for its time and for its accuracy on all three domains.
output: runs/demo
seeds: [0, 1, 2, 3]
note: >-
  This is a toy. Four epochs on 12 px digits show how the tool works, and say nothing about the method.
  The recipe was tuned for the standard model. The control gets the masked residuals, but is not anchored.

datasets:
  digits: {kind: folders, root: runs/demo/data, test_fraction: 0.3}

pretrain:
  dataset: digits
  domains: [handwritten]
  backbone: resnet18
  backbone_args: {layers: [1, 1, 1, 1], channels: [16, 32, 64, 64]}
  small_stem: true
  image_size: 12
  crop_pct: 1.0
  epochs: 4
  batch_size: 32
  learning_rate: 1e-2
  warmup: 0.1
  log_every: 10
  validate_every: 2
  augmentation: {crop: pad, flip: false, policy: trivial}

models:
  standard: {pretrain: {}}
  anchored: {pretrain: {anchoring: {mask_probability: 0}}}
  masked-uniform: {pretrain: {anchoring: {mask_probability: 0.2, masked_target: uniform}}}
  masked-label: {pretrain: {anchoring: {mask_probability: 0.2, masked_target: label}}}
  control: {pretrain: {augmentation: {subtract: 0.2}}}
  pixels: {weights: pixels, image_size: 16}

features:
  batch_size: 256

evaluations:
  digits: {dataset: digits, sources: [handwritten]}
