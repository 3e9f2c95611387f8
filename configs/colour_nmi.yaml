# Four descriptors, each ranking by its own distance, weighted by its precision on the training split.
model:
  class_path: medkin.training.Classifier
  init_args:
    descriptors: [HSVHistogram, GLCM, LBP, PulseNMI]
    fusion: {class_path: Standardise, init_args: {clip: 2}}
    late_fusion: true
    measure: euclidean
data:
  size: 256
