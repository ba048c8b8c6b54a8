# Does reference masking help on photographs? A small convolutional net from scratch on a sample of CIFAR-100, with the
# paper's augmentation and references. It is probed under corruptions and on PACS; photos of houses are the anomalies.
output: runs/study/cifar
checkpoint_dir: runs/study/checkpoints
cache_dir: runs/study/cache
seeds: [10, 11, 12, 13, 14]

datasets:
  # At severity 5 the standard model is no better than raw pixels, so that severity could show nothing.
  cifar: {kind: hub, path: data/cifar100, label_column: fine_label, corruptions: {severities: [1, 3]}}
  pacs: {kind: lists, root: data/pacs}
  houses: {kind: folders, root: data/houses/images, layout: flat}

pretrain:
  dataset: cifar
  factory: anchorprobe.recipes.convnet:convnet
  image_size: 32
  crop_pct: 1.0
  mean: [0.5071, 0.4865, 0.4409]
  std: [0.2673, 0.2564, 0.2762]
  epochs: 20
  batch_size: 128
  optimizer: sgd
  nesterov: false
  learning_rate: 0.1
  weight_decay: 5e-4
  decay_all: true
  precision: fp32
  validate_every: 0
  augmentation: {crop: pad}

models:
  standard: {pretrain: {}}
  masked-uniform: {pretrain: {anchoring: {mask_probability: 0.25, augment_references: false, masked_target: uniform}}}
  masked-label: {pretrain: {anchoring: {mask_probability: 0.25, augment_references: false, masked_target: label}}}
  control: {pretrain: {augmentation: {subtract: {mask_probability: 0.25, augment_references: false}}}}
  pixels: {weights: pixels, probe: {kind: linear}}

features: {batch_size: 256, references: {count: 1}}

# The probes decide accuracy. The model's own classifier decides calibration (smoothed ECE under corruption) and
# anomaly rejection (AUROC of the energy), as in the paper. All three use these pairs and this margin.
evaluations:
  corruptions: {dataset: cifar}
  pacs: {dataset: pacs, leave_one_out: true, whole_targets: true}
  classifier: {dataset: cifar, probe: {kind: none}, anomalies: [houses]}

verdict:
  pairs: [[masked-uniform, standard], [masked-label, standard], [masked-label, control]]
  margin: 2
