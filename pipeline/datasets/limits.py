"""The most that a dataset may ask of us. docs/datasets.md states each of these."""

MEBIBYTE = 2**20

MAX_PIXELS = 80_000_000
MAX_BOXES_PER_IMAGE = 20_000
MAX_COORDINATE = 1e7  # pixels
MAX_SEQUENCE_REGIONS = 100  # each is repeated in every frame
MAX_OVERLAPS = 100  # over one UA-DETRAC vehicle; their union takes quadratic time
MAX_MASK_PIECES = 50_000  # polygons, or runs of pixels, in one mask
MAX_FRAME = 10**9
MAX_CLASSES = 10_000
MAX_NAME_LENGTH = 1024  # one long name would widen every entry of a NumPy string array

MAX_IMAGE_BYTES = 512 * MEBIBYTE
MAX_JSON_BYTES = 4096 * MEBIBYTE
MAX_TEXT_BYTES = 512 * MEBIBYTE
MAX_XML_BYTES = 64 * MEBIBYTE
MAX_YAML_BYTES = MEBIBYTE

MAX_XML_DEPTH = 32
MAX_FOLDER_DEPTH = 16  # for images
SEARCH_DEPTH = 4  # for the files and folders that give a format away
