# No segmenter: each polygon is its box.
segmenter: {model: none}
