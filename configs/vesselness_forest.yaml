# GLCM and three ridge filters inside the brightest Otsu class, under a random forest.
# For a decision tree: --model.classifier Tree. For fewer classes: --data.classes COVID Normal
model:
  class_path: medkin.training.Classifier
  init_args:
    descriptors: [TextureVesselness]
    fusion: Standardise
    classifier: Forest
    measure: euclidean
data:
  size: 299
