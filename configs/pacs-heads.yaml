# MAE and DINOv2 on PACS, with a linear and an attentive probe. Their tokens take 0.5 MB an image on disk.
# data/pacs holds <domain>_<split>.txt lists; for <domain>/<class>/<image> folders use kind: folders.
output: runs/pacs-heads

datasets:
  pacs: {kind: lists, root: data/pacs}

models:
  dinov2: {weights: facebook/dinov2-small}
  mae: {weights: facebook/vit-mae-base}

evaluations:
  linear: {dataset: pacs}
  attentive: {dataset: pacs, probe: {kind: attentive}}
