# The paper's own pipeline on BraTS slices: DenCeption gated with texture and shape in an MRF region, under an SVM.
model:
  class_path: medkin.training.DenCeptionClassifier
  init_args:
    descriptors:
      - class_path: GLCM
        group: texture
        init_args: {properties: [asm, entropy, contrast, inverse_difference]}
      - {class_path: Tamura, group: texture}
      - {class_path: RegionShape, group: shape}
    region: MRFRegion
    fusion: {class_path: GatedFusion, init_args: {som: true, select: true}}
    classifier: SVM
    epochs: 45
    lr: 0.003
    start_size: 0.6
    flip: auto
data:
  size: 160
