# ResNet-18, SqueezeNet and the 30 colour and texture values under the learnable fusion head.
# The extractors are frozen, so they run once. To fine-tune one: --model.backbones.0.frozen false
model:
  class_path: medkin.training.FusionClassifier
  init_args:
    backbones:
      - class_path: Pretrained
        init_args: {name: resnet18.tv_in1k, frozen: true}
      - class_path: Pretrained
        init_args: {name: squeezenet1_1, frozen: true, resolution: 227}
    descriptors:
      - {class_path: ColourMoments, group: colour}
      - class_path: GLCM
        group: texture
        init_args: {channels: hsv, properties: [asm, correlation, contrast, entropy]}
    epochs: 30
    lr: 0.003
    backbone_lr_scale: 0.15
data:
  size: 224
