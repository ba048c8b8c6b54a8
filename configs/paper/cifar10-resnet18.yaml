# ResNet-18 from scratch on CIFAR-10, scored with its own classifier on CIFAR-10-C.
# It has not been run in full.
output: runs/cifar10-resnet18
checkpoint_dir: runs/checkpoints
cache_dir: runs/cache
seeds: [0, 1, 2]

datasets:
  cifar: {kind: hub, path: uoft-cs/cifar10, label_column: label}
  cifar_c: {kind: cifar_c, root: data/CIFAR-10-C, classes_from: cifar}

pretrain:
  dataset: cifar
  backbone: resnet18
  small_stem: true
  image_size: 32
  crop_pct: 1.0
  mean: [0.4914, 0.4822, 0.4465]
  std: [0.2470, 0.2435, 0.2616]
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
  standard: {pretrain: {}}
  anchored: {pretrain: {anchoring: {mask_probability: 0, augment_references: false}}}
  masked-uniform: {pretrain: {anchoring: {mask_probability: 0.25, augment_references: false, masked_target: uniform}}}
  masked-label: {pretrain: {anchoring: {mask_probability: 0.25, augment_references: false, masked_target: label}}}
  control: {pretrain: {augmentation: {subtract: {mask_probability: 0.25, augment_references: false}}}}

features: {precision: tf32, batch_size: 1024, references: {count: 1}}

evaluations:
  cifar:
    dataset: cifar
    target_datasets: [cifar_c]
    probe: {kind: none}
