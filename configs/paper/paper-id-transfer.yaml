# The paper's ID study: ViT-B/16 pretrained on ImageNet, probed on five datasets.
# Each anchored model is scored with K = 1 and 4, and with the plain and the anchored probe.
# It shares checkpoints with imagenet-vit-b16, and has not been run in full.
output: runs/paper-id-transfer
checkpoint_dir: runs/checkpoints
cache_dir: runs/cache

datasets:
  imagenet: {kind: folders, root: data/imagenet}
  cifar10: {kind: hub, path: uoft-cs/cifar10}
  cifar100: {kind: hub, path: uoft-cs/cifar100, label_column: fine_label}
  ucf101: {kind: folders, root: data/ucf101}  # <split>/<class>/<image>, with one frame of each clip
  flowers102: {kind: torchvision, name: Flowers102, root: data}
  cars: {kind: torchvision, name: StanfordCars, root: data}

pretrain:
  dataset: imagenet
  backbone: vit_base_patch16_224
  mean: [0.485, 0.456, 0.406]
  std: [0.229, 0.224, 0.225]
  crop_pct: 0.875
  interpolation: bilinear
  epochs: 300
  batch_size: 4096
  accumulate: 2
  learning_rate: 3e-3
  warmup: 0.1
  weight_decay: 0.3
  decay_all: true
  label_smoothing: 0.11
  clip_norm: 1
  ema_decay: 0.9995
  compile: true
  augmentation: {min_crop_area: 0.08, policy: torchvision-rand-m9, mixup: 0.2, cutmix: 1.0, repeats: 3}

models:
  standard: {pretrain: {}}
  anchored:
    pretrain: {anchoring: {mask_probability: 0}}
    sweep: &both
      probe.kind: [linear, anchored]
      features.references.count: [1, 4]
  masked-uniform:
    pretrain: {anchoring: {mask_probability: 0.2, masked_target: uniform}}
    sweep: *both
  masked-label:
    pretrain: {anchoring: {mask_probability: 0.2, masked_target: label}}
    probe: {masked_target: label}
    sweep: *both
  control: {pretrain: {augmentation: {subtract: 0.2}}}

features: {precision: bf16, batch_size: 256}

evaluations:
  cifar10: {dataset: cifar10}
  cifar100: {dataset: cifar100}
  ucf101: {dataset: ucf101}
  flowers102: {dataset: flowers102}
  cars: {dataset: cars}
