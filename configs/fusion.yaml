# instant.yaml with a fine-tuned MobileNetV3 beside it. They make different mistakes, and their logits are added.
model:
  class_path: medkin.training.FusionClassifier
  init_args:
    backbones:
      - class_path: Pretrained
        init_args: {name: mobilenetv3_large_100.ra_in1k, frozen_stages: 2}
      - {class_path: StageStatistics, group: statistics, init_args: {name: mobilenetv3_large_100.ra_in1k}}
    colour_backbones:
      - class_path: StageStatistics
        group: dinov2
        init_args: {name: vit_small_patch14_dinov2.lvd142m, arguments: {dynamic_img_size: true}}
    descriptors:
      - {class_path: GLCM, group: texture}
      - {class_path: LBP, group: texture}
    colour_descriptors:
      - {class_path: HSVHistogram, group: colour}
    fusion: Stacking
    agreement: 0.9
    epochs: 9
    lr: 0.002
    backbone_lr_scale: 0.4
    start_size: 0.6
    flip: auto
data:
  batch_size: 16
