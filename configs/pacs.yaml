# Two pretrained backbones probed on PACS, with no training. A good start for your own study.
# Get PACS (Li et al., ICCV 2017) yourself.
# data/pacs holds <domain>_<split>.txt lists; for <domain>/<class>/<image> folders use kind: folders.
output: runs/pacs

datasets:
  pacs: {kind: lists, root: data/pacs}

models:
  resnet18: {weights: timm/resnet18.a1_in1k}
  dinov2: {weights: facebook/dinov2-small}

evaluations:
  pacs:
    dataset: pacs
    sources: [photo, sketch]
    targets: [photo, art_painting, cartoon, sketch]
