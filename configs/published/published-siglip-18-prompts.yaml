# SigLIP-B on CIFAR-100, zero-shot with 18 prompts. OpenCLIP publishes 72.23%.
output: runs/published-siglip-18-prompts
cache_dir: runs/published/cache
checkpoint_dir: runs/published/checkpoints

datasets:
  cifar100: {kind: hub, path: uoft-cs/cifar100, label_column: fine_label}

models:
  siglip: {weights: google/siglip-base-patch16-224}

evaluations:
  cifar100:
    dataset: cifar100
    probe:
      kind: zero_shot
      prompts:   # those of CLIP (Radford et al., 2021)
        - a photo of a {}.
        - a blurry photo of a {}.
        - a black and white photo of a {}.
        - a low contrast photo of a {}.
        - a high contrast photo of a {}.
        - a bad photo of a {}.
        - a good photo of a {}.
        - a photo of a small {}.
        - a photo of a big {}.
        - a photo of the {}.
        - a blurry photo of the {}.
        - a black and white photo of the {}.
        - a low contrast photo of the {}.
        - a high contrast photo of the {}.
        - a bad photo of the {}.
        - a good photo of the {}.
        - a photo of the small {}.
        - a photo of the big {}.
