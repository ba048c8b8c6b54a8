# SigLIP-B on CIFAR-100 at 16 shots. MTEB publishes 74.10%.
output: runs/published-siglip-16-shots
cache_dir: runs/published/cache
checkpoint_dir: runs/published/checkpoints

datasets:
  cifar100: {kind: hub, path: uoft-cs/cifar100, label_column: fine_label}

models:
  siglip: {weights: google/siglip-base-patch16-224}

evaluations:
  cifar100:
    dataset: cifar100
    probe: {shots: 16, draws: 5, C: 1, normalize: none}   # scikit-learn's defaults
