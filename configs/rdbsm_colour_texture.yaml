# Colour moments and co-occurrence texture of each HSV channel, 30 raw values, ranked by RDBSM. It needs no training.
model:
  class_path: medkin.training.Classifier
  init_args:
    descriptors:
      - ColourMoments
      - class_path: GLCM
        init_args: {channels: hsv, properties: [asm, correlation, contrast, entropy]}
    fusion: Concatenate
data:
  size: 256
