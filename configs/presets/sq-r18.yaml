# SQ-DETR with ResNet-18-D, as in its paper. It takes no priors. docs/papers.md lists what had to be guessed.
backbone: {name: resnet18d, first_shortcut: true, frozen_stride: 0}
encoder: {expansion: 0.5}
queries: {selected: 300, skip_border: true, learned: 0, appearance: false, polygon: false}
decoder:
  layers: 3
  dual_stream: false
  fusion: partial
  box_update: logit
  overlap_bias: false
  drop: [50, 50, 50]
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
