# The quick recipe for any folder of images: a fine-tuned MobileNetV3 and texture under the learnable fusion head.
model:
  class_path: medkin.training.FusionClassifier
  init_args:
    backbones:
      - class_path: Pretrained
        init_args: {name: mobilenetv3_large_100.ra_in1k, frozen_stages: 2}
    descriptors:
      - {class_path: GLCM, group: texture}
      - {class_path: LBP, group: texture}
    colour_descriptors:
      - {class_path: HSVHistogram, group: colour}
    epochs: 15
    lr: 0.002
    backbone_lr_scale: 0.4
    flip: auto
data:
  batch_size: 16
