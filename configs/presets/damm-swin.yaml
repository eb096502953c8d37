# DAMM with Swin-T, as in its paper. docs/papers.md lists what had to be guessed.
proposer: {model: IDEA-Research/grounding-dino-tiny}
tiling: {mode: never}
segmenter: {model: facebook/sam-vit-huge, min_window: 64}
backbone: {name: swin_tiny_patch4_window7_224.ms_in1k, frozen_stride: 0}
encoder: {kind: deformable}
queries: {selected: 0, learned: 300, priors: 300, box_anchor: false, score_residual: false, embedding_dropout: 0}
decoder:
  layers: 6
  attention: dense
  shared_heads: true
  box_update: logit
  iterative_boxes: false
  overlap_bias: false
  keep: [1, 1, 1, 1, 1]
augment: {colour: 0, mosaic: 0, prior_dropout: 0}
train:
  epochs: 50
  batch_size: 16
  learning_rate: 1.0e-4
  backbone_rate: 0.1
  weight_decay: 1.0e-4
  class_loss: focal
  denoising: 0
