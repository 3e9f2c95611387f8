# The larger recipe for any folder of images: two fine-tuned networks, larger pictures and more epochs.
model:
  class_path: medkin.training.FusionClassifier
  init_args:
    backbones:
      - class_path: Pretrained
        init_args: {name: efficientnet_b0.ra_in1k, frozen_stages: 2}
      - class_path: Pretrained
        init_args: {name: mobilenetv3_large_100.ra_in1k, frozen_stages: 2}
    descriptors:
      - {class_path: GLCM, group: texture}
      - {class_path: LBP, group: texture}
    colour_descriptors:
      - {class_path: HSVHistogram, group: colour}
    epochs: 18
    lr: 0.002
    backbone_lr_scale: 0.4
    start_size: 0.6
    flip: auto
data:
  size: 288
  batch_size: 16
