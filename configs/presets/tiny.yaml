# For images without labels, on a CPU: `small` on fewer pixels.
backbone: {name: resnet18.a1_in1k, frozen_stride: 4}
encoder: {width: 96, heads: 4, feedforward: 256, depth: 1}
queries: {min_selected: 100, learned: 10}
decoder: {width: 128, heads: 4, feedforward: 512}
input: {max_pixels: 262144}
augment: {prior_dropout: 0}
train:
  epochs: 24
  base_batch: 2
  learning_rate: 1.0e-3
  backbone_rate: 0.15
  muon_rate: 2
  denoising: 32
  both_ways: true
  validations: 5
  validation_images: 40
