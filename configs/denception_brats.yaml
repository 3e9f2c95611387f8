# DenCeption stacked with intensity peaks and texture, on BraTS slices. With no --data.root it trains on synthetic phantoms.
model:
  class_path: medkin.training.DenCeptionClassifier
  init_args:
    descriptors:
      - {class_path: Peaks, group: peaks}
      - class_path: GLCM
        group: texture
        init_args: {properties: [asm, entropy, contrast, inverse_difference]}
    fusion: Stacking
    agreement: 0.9
    epochs: 27
    lr: 0.006
    contrastive: 0
    start_size: 0.6
    flip: auto
data:
  size: 160
