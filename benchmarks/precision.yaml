# What bf16 extraction does to probe accuracy.
output: runs/benchmark-precision
datasets:
  cifar: {kind: hub, path: data/cifar100, label_column: fine_label}
models:
  dinov2: {weights: facebook/dinov2-small, crop_pct: 1.0, sweep: {features.precision: [fp32, bf16]}}
features: {batch_size: 256}
evaluations:
  cifar: {dataset: cifar}
