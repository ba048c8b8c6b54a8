# DINOv2-S on CIFAR-100 at 16 shots. MTEB publishes 77.02%.
output: runs/published-dinov2-16-shots
cache_dir: runs/published/cache
checkpoint_dir: runs/published/checkpoints

datasets:
  cifar100: {kind: hub, path: uoft-cs/cifar100, label_column: fine_label}

models:
  dinov2: {weights: facebook/dinov2-small}

evaluations:
  cifar100:
    dataset: cifar100
    probe: {shots: 16, draws: 5, C: 1, normalize: none}   # scikit-learn's defaults
