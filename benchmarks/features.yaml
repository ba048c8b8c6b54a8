# Real ViT features for the solver benchmarks: 768 columns, 100 classes.
output: runs/benchmark-features
datasets:
  cifar: {kind: hub, path: data/cifar100, label_column: fine_label}
models:
  dinov2: {weights: facebook/dinov2-small, image_size: 56, crop_pct: 1.0}
features: {pooling: cls+mean}
