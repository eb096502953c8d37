# The largest SAM 2.
segmenter: {model: facebook/sam2.1-hiera-large}
