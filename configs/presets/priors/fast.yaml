# The default segmenter on a quarter of the pixels.
segmenter: {size: 512}
