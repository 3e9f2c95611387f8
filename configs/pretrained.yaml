# Similarity with no labels: the deep layers of a frozen MobileNetV3, on the archive's own main axes. It has no epochs.
model:
  class_path: medkin.training.Classifier
  init_args:
    backbones:
      - class_path: StageStatistics
        group: statistics
        init_args: {name: mobilenetv3_large_100.ra_in1k, min_channels: 480}
    fusion: PrincipalAxes
    measure: cosine
data:
  batch_size: 16
