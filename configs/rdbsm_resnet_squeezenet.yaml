# w·ResNet-18 + (1 − w)·SqueezeNet over their 1,000 outputs, ranked by RDBSM. w is chosen on the validation split.
# With no internet, give SqueezeNet a file: --model.backbones.1.weights squeezenet1_1.pth
model:
  class_path: medkin.training.FusionClassifier
  init_args:
    backbones:
      - class_path: Pretrained
        init_args: {name: resnet18.tv_in1k, frozen: true, outputs: true}
      - class_path: Pretrained
        init_args: {name: squeezenet1_1, frozen: true, outputs: true, resolution: 227}
    fusion: WeightedSum
data:
  size: 224  # What the 1,000 outputs were trained at.
