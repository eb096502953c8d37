"""The usual script: detect, run SAM on all boxes, make full-size masks, trace their contours."""

from collections.abc import Sequence

import cv2
import numpy as np
import torch
from numpy.typing import NDArray
from PIL.Image import Image
from transformers import (
    AutoConfig,
    AutoModelForObjectDetection,
    AutoModelForZeroShotObjectDetection,
    AutoProcessor,
    Sam2Model,
    Sam2Processor,
    SamModel,
    SamProcessor,
)

from damm.pipeline.hardware import Hardware


class PlainRecipe:
    """With float32 hardware this is transformers as documented; otherwise it gets our dtype and memory format."""

    def __init__(self, proposer: str, segmenter: str, hardware: Hardware) -> None:
        self.hardware = hardware
        self.memory_format = torch.contiguous_format if hardware.dtype == torch.float32 else torch.channels_last
        self.takes_text = AutoConfig.from_pretrained(proposer).model_type == "grounding-dino"
        family = AutoModelForZeroShotObjectDetection if self.takes_text else AutoModelForObjectDetection
        self.detector_processor = AutoProcessor.from_pretrained(proposer)
        self.detector = family.from_pretrained(proposer).eval()
        is_sam2 = AutoConfig.from_pretrained(segmenter).model_type != "sam"
        self.sam_processor = (Sam2Processor if is_sam2 else SamProcessor).from_pretrained(segmenter)
        self.sam = (Sam2Model if is_sam2 else SamModel).from_pretrained(segmenter).eval()
        for model in (self.detector, self.sam):
            model.to(hardware.device, memory_format=self.memory_format)

    @torch.inference_mode()
    def detect(self, image: Image, classes: Sequence[str], threshold: float = 0.05) -> NDArray[np.float32]:
        processor, text = self.detector_processor, {"text": ". ".join(classes) + "."} if self.takes_text else {}
        inputs = processor(images=image, return_tensors="pt", **text).to(self.hardware.device)
        inputs["pixel_values"] = inputs["pixel_values"].contiguous(memory_format=self.memory_format)
        with self.hardware.autocast():
            outputs = self.detector(**inputs)
        finishing = processor.image_processor if self.takes_text else processor
        return (
            finishing.post_process_object_detection(outputs, threshold, [image.size[::-1]])[0]["boxes"]
            .float()
            .cpu()
            .numpy()
        )

    @torch.inference_mode()
    def outline(self, image: Image, boxes: NDArray[np.float32]) -> list[list[NDArray[np.int32]]]:
        """Each box's contours, [V, 2] pixel indices."""
        if not len(boxes):
            return []
        inputs = self.sam_processor(images=image, input_boxes=[boxes.tolist()], return_tensors="pt")
        pixels = inputs["pixel_values"].to(self.hardware.device, memory_format=self.memory_format)
        with self.hardware.autocast():
            prompts = inputs["input_boxes"].float().to(self.hardware.device)
            logits = self.sam(pixel_values=pixels, input_boxes=prompts, multimask_output=False).pred_masks
        sizes = [inputs[name] for name in ("original_sizes", "reshaped_input_sizes") if name in inputs]
        masks = self.sam_processor.post_process_masks(logits.float(), *sizes)[0][:, 0].cpu().numpy()
        traced = (cv2.findContours(mask.astype(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE) for mask in masks)
        return [[contour[:, 0] for contour in contours] for contours, _ in traced]
