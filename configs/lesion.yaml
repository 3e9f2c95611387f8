# The whole picture, its region and the region's surroundings, fused. Give --data.box or masks. It has no epochs.
model:
  class_path: medkin.training.Classifier
  init_args:
    backbones:
      - {class_path: StageStatistics, group: whole, init_args: {name: mobilenetv3_large_100.ra_in1k}}
      - {class_path: StageStatistics, group: region, view: region, init_args: {name: mobilenetv3_large_100.ra_in1k}}
      - class_path: StageStatistics
        group: surroundings
        view: surroundings
        init_args: {name: mobilenetv3_large_100.ra_in1k}
      - class_path: StageStatistics
        group: dinov2
        view: region
        init_args: {name: vit_small_patch14_dinov2.lvd142m, arguments: {dynamic_img_size: true}}
    descriptors:
      - {class_path: Place, group: place}
      - {class_path: GLCM, group: texture, view: region}
      - {class_path: LBP, group: texture, view: region}
    fusion:
      class_path: Stacking
      init_args: {logistic: true, likeness: {place: 0.3}}
    agreement: 0.9
data:
  size: 128
