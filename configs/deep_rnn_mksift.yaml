# A deep RNN reads MKSIFT's keypoints and predicts the group. Tanimoto then ranks, that group first.
# The paper's baselines: --model.rnn false, alone or with --model.hog true or --model.window gaussian.
model:
  class_path: medkin.training.DeepRNNClassifier
  init_args:
    keypoints: 128
    epochs: 30
    lr: 0.003
data:
  size: 256
trainer:
  gradient_clip_val: 1.0
  precision: 32-true
