# The paper's label noise: up to a fifth of CIFAR-100's training labels are wrong.
# It shares checkpoints with cifar100-resnet18, and has not been run in full.
output: runs/paper-label-noise
checkpoint_dir: runs/checkpoints
cache_dir: runs/cache
seeds: [0, 1, 2]
note: >-
  Every verdict is against the standard model without noise. To compare the models at one level, run cifar100-resnet18
  with that pretrain.label_noise; it finds these checkpoints.

datasets:
  cifar: {kind: hub, path: uoft-cs/cifar100, label_column: fine_label}
  cifar_c: {kind: cifar_c, root: data/CIFAR-100-C, classes_from: cifar}

pretrain:
  dataset: cifar
  backbone: resnet18
  small_stem: true
  image_size: 32
  crop_pct: 1.0
  mean: [0.5071, 0.4865, 0.4409]
  std: [0.2673, 0.2564, 0.2762]
  epochs: 200
  batch_size: 128
  optimizer: sgd
  nesterov: false
  learning_rate: 0.1
  schedule: {milestones: [0.3, 0.6, 0.8], gamma: 0.2}
  warmup: 0
  weight_decay: 5e-4
  decay_all: true
  augmentation: {crop: pad}

models:
  standard:
    pretrain: {}
    sweep: &noise {pretrain.label_noise: [0, 0.05, 0.1, 0.2]}
  anchored:
    pretrain: {anchoring: {mask_probability: 0, augment_references: false}}
    sweep: *noise
  masked-uniform:
    pretrain: {anchoring: {mask_probability: 0.25, augment_references: false, masked_target: uniform}}
    sweep: *noise
  masked-label:
    pretrain: {anchoring: {mask_probability: 0.25, augment_references: false, masked_target: label}}
    sweep: *noise
  control:
    pretrain: {augmentation: {subtract: {mask_probability: 0.25, augment_references: false}}}
    sweep: *noise

features: {precision: tf32, batch_size: 1024, references: {count: 1}}

evaluations:
  cifar:
    dataset: cifar
    target_datasets: [cifar_c]
    probe: {kind: none}
