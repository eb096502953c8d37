import pytest
import torch

from damm.pipeline.batching import Batches


def test_the_batch_shrinks_until_it_fits_and_stays_there():
    sizes = []

    def model(pixels):
        sizes.append(len(pixels))
        if len(pixels) > 3:
            raise torch.OutOfMemoryError
        return pixels.sum((1, 2, 3)).tolist()

    batches, images = Batches(torch.device("cpu"), 8), [torch.full((3, 1, 1), number) for number in range(9)]
    assert batches.map_images(model, images) == list(range(0, 27, 3))
    assert sizes == [8, 4, 2, 2, 2, 2, 1]
    batches.map_images(model, images[:4])
    assert sizes[7:] == [2, 2]


def test_one_image_that_does_not_fit_is_an_error():
    def model(_):
        raise torch.OutOfMemoryError

    with pytest.raises(torch.OutOfMemoryError):
        Batches(torch.device("cpu"), 8).map_images(model, [torch.zeros(3, 1, 1)] * 5)


def test_only_equal_sizes_share_a_batch_and_results_keep_their_order():
    images = [torch.zeros(3, height, 2) for height in (1, 2, 1, 3, 2)]
    shapes = Batches(torch.device("cpu"), 8).map_images(lambda pixels: [pixels.shape] * len(pixels), images)
    assert [(shape[0], shape[2]) for shape in shapes] == [(2, 1), (2, 2), (2, 1), (1, 3), (2, 2)]
