# DenCeption fused with texture and shape, and with colour if the images have any, on a folder of OCT scans.
model:
  class_path: medkin.training.DenCeptionClassifier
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
    fusion: {class_path: GatedFusion, init_args: {som: true, select: true}}
    classifier: SVM
    epochs: 40
    lr: 0.003
    start_size: 0.6
    flip: auto
data:
  size: 160
