# The arms and sets of compare.py; docs/comparing.md explains the fields.
# POOL stands for the number of selected queries that the default gets on the dataset.
arms:
  priors-alone:
    kind: priors
    claim: {source: "DAMM Table 1, the proposer", theirs: 35.5, baseline: 38.5}
  default:
    sees: the proposer's box, scores and embedding; the segmenter's outline, extent and mask quality

  no-priors:
    settings: {queries.appearance: false, queries.polygon: false}
    sees: nothing; beside the learned queries it keeps the selected ones, which the paper lacks
    claim: {source: "DAMM Table 6, learned only", theirs: 34.1, baseline: 38.5}
  appearance-only:
    settings: {queries.polygon: false}
    sees: the proposer's box, scores and embedding; nothing of the segmenter's
    claim: {source: "DAMM Table 6, appearance and learned", theirs: 36.8, baseline: 38.5}
  polygons-only:
    settings: {queries.appearance: false}
    sees: >-
      the outline, its extent as the first box, and the mask quality; no class, score or embedding, though the proposer
      still picked the objects and prompted the segmenter
    claim: {source: "DAMM Table 6, polygons and learned", theirs: 37.2, baseline: 38.5}

  reference-fixed:
    settings: {queries.reference: fixed}
    sees: all of it; a prior query still starts at the prior's box, uncorrected, and not at the centre as in the paper
    claim: {source: "DAMM Table 4, fixed", theirs: 35.7, baseline: 38.5}
  reference-global:
    settings: {queries.reference: global}
    sees: all of it; a prior query still starts at the prior's box, with one learned correction for all
    claim: {source: "DAMM Table 4, global learnable", theirs: 38.0, baseline: 38.5}
  fusion-none:
    settings: {decoder.fusion: none}
    claim: {source: "DAMM Table 5, no fusion", theirs: 36.0, baseline: 38.5}
  fusion-partial:
    settings: {decoder.fusion: partial}
    claim: {source: "DAMM Table 5, partial fusion", theirs: 37.4, baseline: 38.5}
  single-stream:
    settings: {decoder.dual_stream: false}
    claim: {source: "DAMM Figure 2, single stream", theirs: 36.2, baseline: 38.5}

  # The switches of the damm-r50 preset, with the default's backbone, widths, depth, optimiser and priors.
  paper-form:
    settings:
      encoder.kind: deformable
      encoder.layers: 3
      queries.selected: 0
      queries.learned: POOL
      queries.priors: POOL
      queries.box_anchor: false
      queries.score_residual: false
      queries.embedding_dropout: 0
      decoder.attention: dense
      decoder.shared_heads: true
      decoder.box_update: logit
      decoder.iterative_boxes: false
      decoder.overlap_bias: false
      decoder.keep: [1, 1]
      augment.colour: 0
      augment.mosaic: 0
      augment.prior_dropout: 0
      train.class_loss: focal
      train.denoising: 0
      train.both_ways: false
    sees: the proposer's embedding and the segmenter's outline; no score or box

  no-pruning:
    settings: {decoder.keep: [1, 1], queries.selected: POOL}  # left to itself, it would get a smaller pool
    claim: {source: "SQ-DETR Table 3, R18 without pruning", theirs: 46.2, baseline: 46.2}

  # The parts of `small`'s recipe that `base` lacks.
  adamw: {settings: {train.muon_rate: 0}}
  one-way: {settings: {train.both_ways: false, augment.prior_dropout: 0.25}}
  adamw-one-way: {like: one-way, settings: {train.muon_rate: 0}}

  # The rivals start with their authors' rates, decay and clipping. `rival-tuning` tries others.
  rt-detr:
    kind: rt-detr
    settings:
      {train.learning_rate: 1.0e-4, train.backbone_rate: 0.1, train.weight_decay: 1.0e-4, train.max_gradient_norm: 0.1}
  fine-tuned: {like: rt-detr, kind: fine-tuned, own_size: true}
  rt-detr-coco: {like: rt-detr, kind: fine-tuned, model: PekingU/rtdetr_r18vd, optional: true}

  rt-detr-3e-4: {like: rt-detr, settings: {train.learning_rate: 3.0e-4}}
  rt-detr-1e-3: {like: rt-detr, settings: {train.learning_rate: 1.0e-3}}
  fine-tuned-1e-5: {like: fine-tuned, settings: {train.learning_rate: 1.0e-5}}
  fine-tuned-3e-5: {like: fine-tuned, settings: {train.learning_rate: 3.0e-5}}
  fine-tuned-our-size: {like: fine-tuned-3e-5, own_size: false}

sets:
  baselines: {arms: [priors-alone, default, no-priors]}
  table-4: {arms: [default, reference-fixed, reference-global]}
  table-5: {arms: [default, fusion-none, fusion-partial]}
  table-6: {arms: [default, no-priors, appearance-only, polygons-only], seeds: 3}
  recipe: {arms: [default, adamw, one-way, adamw-one-way]}
  figure-2: {arms: [default, single-stream]}
  pruning: {arms: [default, no-pruning]}
  ablations: {arms: [baselines, table-6, table-4, table-5, figure-2, pruning, paper-form]}
  rivals: {arms: [default, fine-tuned, rt-detr, rt-detr-coco]}
  rival-tuning:
    arms: [fine-tuned, fine-tuned-3e-5, fine-tuned-1e-5, fine-tuned-our-size, rt-detr, rt-detr-3e-4, rt-detr-1e-3]
  all: {arms: [ablations, rivals]}
