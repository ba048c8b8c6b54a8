# The default probe beside the other scalings, on few images.
output: runs/benchmark-normalize
datasets:
  pacs: {kind: lists, root: data/pacs}
  cifar: {kind: hub, path: data/cifar100, label_column: fine_label}
models:
  resnet50: &model
    weights: timm/resnet50.a1_in1k
    image_size: 84
    sweep: {probe.normalize: [auto, l2, standardize]}
  dinov2: {<<: *model, weights: facebook/dinov2-small}
evaluations:
  1 shot: {dataset: pacs, probe: {shots: 1}}
  5 shots: {dataset: pacs, probe: {shots: 5}}
  20 shots: {dataset: pacs, probe: {shots: 20}}
