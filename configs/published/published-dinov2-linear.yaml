# DINOv2-S on CIFAR-100, with logistic regression on all training images. Its paper has 87.5%.
output: runs/published-dinov2-linear
cache_dir: runs/published/cache
checkpoint_dir: runs/published/checkpoints

datasets:
  cifar100: {kind: hub, path: uoft-cs/cifar100, label_column: fine_label}

models:
  dinov2: {weights: facebook/dinov2-small}

evaluations:
  cifar100:
    dataset: cifar100
    probe: {normalize: none}
