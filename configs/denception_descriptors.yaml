# DenCeption's handcrafted half, weighted by the self-organising map. It needs no labels and no epochs.
model:
  class_path: medkin.training.Classifier
  init_args:
    descriptors:
      - class_path: GLCM
        group: texture
        init_args: {properties: [asm, entropy, contrast, inverse_difference]}
      - {class_path: Tamura, group: texture}
      - {class_path: RegionShape, group: shape}
    colour_descriptors:
      - {class_path: ColourClusters, group: colour}
    region: MRFRegion
    fusion: {class_path: Standardise, init_args: {som: true}}
    measure: euclidean
data:
  size: 224  # The descriptors' windows and distances are in pixels.
