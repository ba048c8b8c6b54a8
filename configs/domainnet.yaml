# Two pretrained ViT-B backbones probed on DomainNet, with no training.
# First: anchorprobe data download domainnet --domains real,sketch,clipart,painting
output: runs/domainnet
cache_dir: runs/cache

datasets:
  domainnet: {kind: domainnet, root: data/domainnet, domains: [real, sketch, clipart, painting]}

models:
  vit: {weights: google/vit-base-patch16-224}
  dinov2: {weights: facebook/dinov2-base}

features: {precision: bf16, batch_size: 256}

evaluations:
  domainnet: {dataset: domainnet, sources: [real, sketch]}
