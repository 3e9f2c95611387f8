# The first run on any folder of images: a frozen MobileNetV3 and texture under linear heads. It has no epochs.
model:
  class_path: medkin.training.Classifier
  init_args:
    backbones:
      - {class_path: StageStatistics, group: statistics, init_args: {name: mobilenetv3_large_100.ra_in1k}}
    descriptors:
      - {class_path: GLCM, group: texture}
      - {class_path: LBP, group: texture}
    colour_descriptors:
      - {class_path: HSVHistogram, group: colour}
    fusion: Stacking
    agreement: 0.9
data:
  batch_size: 16
