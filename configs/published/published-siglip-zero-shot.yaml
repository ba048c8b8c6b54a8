# SigLIP-B on CIFAR-100, zero-shot with one prompt. MTEB publishes 70.15%.
output: runs/published-siglip-zero-shot
cache_dir: runs/published/cache
checkpoint_dir: runs/published/checkpoints

datasets:
  cifar100: {kind: hub, path: uoft-cs/cifar100, label_column: fine_label}

models:
  siglip: {weights: google/siglip-base-patch16-224}

evaluations:
  cifar100:
    dataset: cifar100
    probe: {kind: zero_shot, prompts: ["a photo of a {}."]}
