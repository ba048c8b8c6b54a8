# SwinV2-B from scratch on ImageNet, scored with its own classifier on ImageNet-C, -R and -Sketch.
# Sized for 8 GPUs. It has not been run in full.
output: runs/imagenet-swinv2-b
checkpoint_dir: runs/checkpoints
cache_dir: runs/cache

datasets:
  imagenet: {kind: folders, root: data/imagenet}
  imagenet_c: {kind: folders, root: data/imagenet-c}
  imagenet_r: {kind: folders, root: data/imagenet-r}
  imagenet_sketch: {kind: folders, root: data/imagenet-sketch}

pretrain:
  dataset: imagenet
  backbone: swinv2_base_window8_256
  image_size: 256
  crop_pct: 1.0
  epochs: 400
  batch_size: 512
  learning_rate: 1e-4
  min_learning_rate: 1e-6
  warmup: 0
  label_smoothing: 0.1
  drop_path: 0.5
  clip_norm: 5
  ema_decay: 0.9999
  compile: true
  augmentation:
    min_crop_area: 0.08
    policy: trivial
    interpolation: bicubic
    mixup: 0.8
    cutmix: 1.0
    erase: 0.25
    erase_with: zeros
    repeats: 4

models:
  standard: {pretrain: {}}
  anchored: {pretrain: {anchoring: {mask_probability: 0}}}
  masked-uniform: {pretrain: {anchoring: {mask_probability: 0.2, mask_per: 32, masked_target: uniform}}}
  masked-label: {pretrain: {anchoring: {mask_probability: 0.2, mask_per: 32, masked_target: label}}}
  control: {pretrain: {augmentation: {subtract: {mask_probability: 0.2, mask_per: 32}}}}
  # The paper's baseline. It had another recipe, so `standard` is the fair one.
  released: {weights: "torchvision:swin_v2_b", crop_pct: 1.0}

features: {precision: bf16, batch_size: 256, references: {count: 1}}

evaluations:
  imagenet:
    dataset: imagenet
    target_datasets: [imagenet_c, imagenet_r, imagenet_sketch]
    restrict_classes: [imagenet_r]
    probe: {kind: none}
