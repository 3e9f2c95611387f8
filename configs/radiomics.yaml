# The radiomics of each labelled region of each case, in millimetres, under logistic regression. It has no epochs.
model:
  class_path: medkin.training.Classifier
  init_args:
    descriptors:
      - {class_path: Radiomics, group: shape, init_args: {families: [shape]}}
      - {class_path: Radiomics, group: intensity, init_args: {families: [first_order]}}
      - {class_path: Radiomics, group: texture, init_args: {families: [glcm, glrlm, glszm]}}
    fusion:
      class_path: Stacking
      init_args: {logistic: true}
    agreement: 0.9
data:
  unit: case
