"""Each class's colour in pictures."""

import colorsys


def class_colour(class_id: int) -> tuple[int, int, int]:
    """Golden-ratio steps keep neighbouring classes' hues apart."""
    red, green, blue = colorsys.hsv_to_rgb((0.13 + 0.618034 * class_id) % 1, 0.7, 1)
    return round(255 * red), round(255 * green), round(255 * blue)
