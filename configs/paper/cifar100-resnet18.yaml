# ResNet-18 from scratch on CIFAR-100, scored with its own classifier on CIFAR-100-C.
# It has not been run in full.
output: runs/cifar100-resnet18
seeds: [0, 1, 2]

datasets:
  cifar: {kind: hub, path: uoft-cs/cifar100, label_column: fine_label}
  cifar_c: {kind: cifar_c, root: data/CIFAR-100-C, classes_from: cifar}

pretrain:
  dataset: cifar
  backbone: resnet18
  small_stem: true
  image_size: 32
  crop_pct: 1.0
  epochs: 200
  batch_size: 128
  optimizer: sgd
  learning_rate: 0.1
  weight_decay: 5e-4
  warmup: 0.01
  augmentation: {crop: pad}

models:
  standard: {pretrain: {}}
  anchored: {pretrain: {anchoring: {mask_probability: 0}}}
  masked-uniform: {pretrain: {anchoring: {mask_probability: 0.25, masked_target: uniform}}}
  masked-label: {pretrain: {anchoring: {mask_probability: 0.25, masked_target: label}}}

features: {precision: tf32, batch_size: 1024, references: {count: 1}}

evaluations:
  cifar:
    dataset: cifar
    target_datasets: [cifar_c]
    probe: {kind: none}
