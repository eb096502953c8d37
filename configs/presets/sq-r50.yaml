# SQ-DETR with ResNet-50-D, as in its paper. It takes no priors. docs/papers.md lists what had to be guessed.
backbone: {name: resnet50d}
encoder: {expansion: 1}
queries: {selected: 300, skip_border: true, learned: 0, appearance: false, polygon: false}
decoder:
  layers: 6
  dual_stream: false
  fusion: partial
  box_update: logit
  overlap_bias: false
  drop: [25, 25, 25, 25, 25, 25]
  reserved: 0
input: {size: [640, 640]}
augment: {mosaic: 0, prior_dropout: 0}
train:
  epochs: 72
  batch_size: 16
  learning_rate: 1.0e-4
  backbone_rate: 0.1
  weight_decay: 1.0e-4
  class_loss: varifocal
  encoder_loss: matched
