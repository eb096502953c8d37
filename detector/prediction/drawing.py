"""Detections drawn on their image, quickly enough for video."""

from functools import cache

from PIL import Image, ImageDraw, ImageFont

from ..colours import class_colour
from .results import Prediction

_font = cache(ImageFont.load_default)


def draw(image: Image.Image, prediction: Prediction, polygons: bool) -> Image.Image:
    picture, unit = image.copy(), max(1, max(image.size) / 1000)
    pen, font = ImageDraw.Draw(picture, "RGBA"), _font(round(12 * unit))
    for row in reversed(range(len(prediction))):  # the best end up on top
        colour, (left, top, right, bottom) = class_colour(prediction.class_ids[row]), prediction.boxes[row].tolist()
        for ring in prediction.polygons[row] if polygons else []:
            pen.polygon(ring.flatten().tolist(), fill=(*colour, 70), outline=colour)
        pen.rectangle((left, top, right, bottom), outline=colour, width=round(1.5 * unit))
        text = f"{' '.join(prediction.class_names[row].split())} {prediction.scores[row]:.2f}"
        if right - left >= 0.6 * font.getlength(text):  # a tag would hide a small object's neighbours
            corner = (left + 2 * unit, max(top, 14 * unit))
            x1, y1, x2, y2 = pen.textbbox(corner, text, font, anchor="ld")
            pen.rectangle((x1 - 2 * unit, y1 - 2 * unit, x2 + 2 * unit, max(y2, corner[1])), fill=colour)
            pen.text(corner, text, "black", font, anchor="ld")
    return picture
