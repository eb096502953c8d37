import csv
import json
import shutil
import sys

import av
import cv2
import numpy as np
import pytest
import supervision
from commands import damm_json
from PIL import Image
from pycocotools.coco import COCO
from toy_run import copy_of_run
from toy_world import COLOURS, colour_priors, tiny_settings, write_dataset

from damm.cache import content_key
from damm.configs.errors import CacheError, DammError, DatasetError, ImageError
from damm.detector.duplicates import overlaps
from damm.detector.engine import Engine
from damm.detector.prediction import Detector, predict
from damm.detector.prediction.carrying import follow
from damm.detector.prediction.prior_source import PriorSource
from damm.detector.prediction.results import Found
from damm.detector.training import train
from damm.pipeline.datasets import open_dataset
from damm.pipeline.precompute import precompute


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """Its priors are made by `colour_priors`, and four steps leave it repeating them."""
    return copy_of_run(tmp_path_factory)


@pytest.fixture
def live_colours(monkeypatch):
    monkeypatch.setattr(PriorSource, "_maker", lambda _, images: list(map(colour_priors, images)))


def picture(*boxes, size=(128, 96)):
    pixels = np.full((size[1], size[0], 3), 115, np.uint8)
    for left, top, right, bottom in boxes:
        pixels[top:bottom, left:right] = COLOURS[0]
    return Image.fromarray(pixels)


def write_video(path, frames):
    with av.open(str(path), "w") as container:
        stream = container.add_stream("ffv1", 12)  # lossless, so that the colours stay exact
        codec = stream.codec_context
        (codec.width, codec.height), codec.pix_fmt = frames[0].size, "bgr0"
        for frame in [*map(av.VideoFrame.from_image, frames), None]:
            container.mux(stream.encode(frame))
    return path


@pytest.mark.parametrize("flags", [[], ["--without-priors"]])
def test_predict_then_eval_gives_the_ap_of_eval(run, tmp_path, flags):
    root, model = run.dataset.root, ["--model", run.folder, *flags]
    expected = damm_json("eval", root, *model, "--cache", run.cache.folder)
    for number, source in enumerate([[root / "val"], [f"{root}/val/*.png"], [root, "--split", "val"]]):
        summary = damm_json("predict", *source, *model, "--out", tmp_path / str(number))
        assert summary["priors"] == {"none" if flags else "cached": 8}
        scores = damm_json("eval", root, "--results", tmp_path / str(number) / "detections.json")
        assert scores["per_class"] == pytest.approx(expected["per_class"], abs=1e-6)
    assert flags or expected["AP"] > 10
    truth = COCO(root / "annotations/instances_val.json")
    assert {one["category_id"] for one in truth.loadRes(str(tmp_path / "0/detections.json")).anns.values()} == {7, 90}


def test_live_and_cached_priors_give_the_same_detections(tiny, tmp_path):
    models = {
        role: shutil.copytree(tiny(name), tmp_path / name)
        for role, name in (("proposer", "detr"), ("segmenter", "sam2"))
    }
    settings = tiny_settings(
        **{f"{role}__model": str(folder) for role, folder in models.items()},
        proposer__prompts={"blue": "person, blue"},
        proposer__max_priors=6,
        machine__precision="auto",
    )
    dataset = open_dataset(write_dataset(tmp_path / "toys", train=2, val=2))
    train(dataset, precompute(dataset, settings, tmp_path / "cache").cache, settings, tmp_path / "run")
    paths = [sample.path for sample in dataset.split("val")]
    moved = str(models["proposer"].rename(tmp_path / "moved"))
    cached, live = (
        Detector(tmp_path / "run", priors=mode, threshold=0, device="cpu", proposer=moved) for mode in ("cache", "live")
    )
    for first, second in zip(cached(paths), live(paths), strict=True):
        assert any(first.polygons)
        np.testing.assert_array_equal(first.boxes, second.boxes)
        np.testing.assert_array_equal(first.scores, second.scores)
    assert (+cached.costs.priors, +live.costs.priors) == ({"cached": 2}, {"live": 2})
    with pytest.raises(CacheError, match="proposer's files differ"):
        Detector(tmp_path / "run", priors="live", proposer=tiny("detr", seed=1))(paths)
    with pytest.raises(CacheError, match="not in the cache"):
        cached(picture())


def test_every_kind_of_picture_gives_the_same_objects_with_their_polygons(run, live_colours, tmp_path):
    image, exif = picture((10, 20, 50, 44)), Image.Exif()
    exif[0x0112] = 6
    image.rotate(90, expand=True).save(tmp_path / "turned.png", exif=exif)
    detector, pixels = Detector(run.folder, threshold=0.15), np.asarray(image)
    singles = [detector(one) for one in (image, pixels, tmp_path / "turned.png", Image.open(tmp_path / "turned.png"))]
    for found in [*singles, *detector([image, pixels]), *detector(np.stack([pixels] * 2))]:
        assert found.class_names == ["red"] and found.size == (128, 96)
        np.testing.assert_allclose(found.boxes, [[10, 20, 50, 44]], atol=1)
        assert found.polygons[0][0].tolist() == [[10, 20], [50, 20], [50, 44], [10, 44]]
    assert detector([]) == []
    with pytest.raises(ImageError, match="uint8 RGB"):
        detector(pixels.transpose(2, 0, 1))

    converted = singles[0].to_supervision(masks=True)
    assert converted["class_name"].tolist() == ["red"] and converted.confidence == pytest.approx(singles[0].scores)
    np.testing.assert_allclose(supervision.mask_to_xyxy(converted.mask), [[10, 20, 49, 43]], atol=1)
    assert len(detector(picture()).to_supervision(masks=True)) == 0


def test_a_pickup_is_one_object_and_a_rider_on_a_bicycle_two():
    boxes = np.array([[0, 0, 50, 30], [0, 0, 50, 31], [70, 0, 90, 40], [70, 15, 90, 45]], float)
    scores = np.array([[0.8, 0.7, 0, 0], [0.1, 0.75, 0, 0], [0, 0, 0.9, 0], [0, 0, 0, 0.6]])
    found = Found(boxes, scores, np.full(4, -1), colour_priors(picture()), (128, 96))
    assert found.objects(("car", "truck", "rider", "bicycle"), np.array(0.5)).class_names == ["rider", "car", "bicycle"]


def test_each_format_holds_the_objects_in_original_pixels_with_the_datasets_ids(run, live_colours, tmp_path):
    (tmp_path / "in/deep").mkdir(parents=True)
    for name in ("=a.png", "=A.bmp", "deep/b.v2.png"):
        picture((100, 200, 500, 440), size=(1280, 720)).save(tmp_path / "in" / name)
    kinds = ["coco", "csv", "yolo", "drawn"]
    predict(Detector(run.folder, threshold=0.15), tmp_path / "in", tmp_path / "out", save=kinds, polygons=True)
    entries = json.loads((tmp_path / "out/detections.json").read_text())
    assert [(one["file_name"], one["category_id"]) for one in entries] == [
        ("=A.bmp", 7),
        ("=a.png", 7),
        ("deep/b.v2.png", 7),
    ]
    assert entries[0]["bbox"] == pytest.approx([100, 200, 400, 240], abs=8)
    assert entries[0]["segmentation"] == [[100, 200, 500, 200, 500, 440, 100, 440]]
    row = next(csv.DictReader((tmp_path / "out/detections.csv").read_text().splitlines()))
    assert (row["file"], row["class_id"], row["class"]) == ("'=A.bmp", "7", "red")
    assert [float(row[name]) for name in ("x1", "y1", "x2", "y2")] == pytest.approx([100, 200, 500, 440], abs=8)
    for name in ("=A", "=a-2", "deep/b.v2"):
        assert np.loadtxt(tmp_path / f"out/labels/{name}.txt")[:5] == pytest.approx(
            [7, 300 / 1280, 320 / 720, 400 / 1280, 240 / 720], abs=0.01
        )
        drawn = Image.open(tmp_path / f"out/drawn/{name}.jpg")
        assert drawn.size == (1280, 720) and drawn.getpixel((300, 320))[1] > COLOURS[0][1] + 20


def test_tiles_find_each_object_once_in_whole_image_pixels(run, live_colours, monkeypatch):
    boxes = [(20, 20, 40, 36), (120, 100, 170, 130), (300, 200, 330, 230), (30, 150, 280, 190)]
    detector = Detector(run.folder, threshold=0.15, tiles=True)
    answer, looks = Engine.__call__, []
    monkeypatch.setattr(Engine, "__call__", lambda *inputs: looks.append(len(inputs[1])) or answer(*inputs))
    found = detector(picture(*boxes, size=(384, 288)))
    order = np.argsort(found.boxes[:, 1])
    expected = np.array(sorted(boxes, key=lambda box: box[1]))
    assert len(found) == 4 and (overlaps(found.boxes[order], expected).diagonal() > 0.9).all()
    assert [found.polygons[row][0][0].tolist() for row in order] == expected[:, :2].tolist()
    assert sum(looks) > 4


def test_an_unreadable_file_is_named_and_the_rest_is_done(run, live_colours, tmp_path, caplog):
    picture().save(tmp_path / "good.png")
    (tmp_path / "bad.jpg").write_bytes(b"no picture")
    (tmp_path / "bad.mp4").write_bytes(b"no video")
    summary = damm_json("predict", tmp_path, "--model", run.folder, "--out", f"{tmp_path}-out", status=1)
    assert (summary["images"], summary["failed"]) == (1, 2)
    assert "bad.jpg" in caplog.text and "bad.mp4" in caplog.text
    with pytest.raises(DatasetError, match="matches no image"):
        predict(Detector(run.folder), tmp_path / "*.tif", tmp_path / "none")


def test_nothing_is_overwritten(run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    image = shutil.copy(run.dataset.split("val")[0].path, tmp_path)
    arguments = ["predict", image, "--model", run.folder, "--priors", "none"]
    assert [damm_json(*arguments)["out"] for _ in range(2)] == ["runs/predict/1", "runs/predict/2"]
    before = {path: content_key(path) for path in tmp_path.rglob("*.*")}
    with pytest.raises(DammError, match="another --out"):
        damm_json("predict", "runs/predict/2/drawn", *arguments[2:], "--out", "runs/predict/1")
    assert before == {path: content_key(path) for path in tmp_path.rglob("*.*")}


def test_drawn_pictures_never_become_inputs(run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copy(run.dataset.split("val")[0].path, tmp_path)
    options = ["--model", run.folder, "--priors", "none"]
    for source in (".", "**/*.*g"):
        assert damm_json("predict", source, *options)["images"] == 1
        with pytest.raises(DammError, match="--out outside it"):
            damm_json("predict", source, *options, "--out", "found")
    assert damm_json("predict", "runs/predict/*/drawn/*.jpg", *options)["images"] == 2
    assert damm_json("predict", ".", *options, "--out", "found", "--save", "csv")["images"] == 1


def test_a_lower_precision_finds_the_same_objects(run):
    path, options = run.dataset.split("val")[0].path, {"cache": run.cache.folder, "threshold": 0.15}
    exact, lowered = (Detector(run.folder, precision=one, **options)(path) for one in ("float32", "bfloat16"))
    assert 0 < np.abs(exact.boxes - lowered.boxes).max() < 0.5
    with pytest.raises(DammError, match="Did you mean 'bfloat16'"):
        Detector(run.folder, precision="bfloat1")


def test_a_stopped_run_keeps_its_part_aside(run, tmp_path, monkeypatch):
    detector, paths = Detector(run.folder), [sample.path for sample in run.dataset.split("val")]
    picture().save(tmp_path / "new.png")
    monkeypatch.setattr(PriorSource, "_maker", property(lambda _: sys.exit()))
    with pytest.raises(SystemExit):
        predict(detector, [*paths[: detector.images_at_once], tmp_path / "new.png"], tmp_path / "out")
    (part,) = (tmp_path / "out").iterdir()
    assert (
        len({one["image_id"] for one in json.loads((part / "detections.json").read_text())}) == detector.images_at_once
    )


@pytest.mark.parametrize(("has_av", "codec"), [(True, "h264"), (False, "mpeg4")])
def test_a_video_gives_a_video_and_each_frames_detections(run, live_colours, tmp_path, monkeypatch, has_av, codec):
    monkeypatch.setattr("damm.detector.prediction.films.find_spec", lambda _: has_av)
    video = write_video(tmp_path / "clip.mkv", [picture((10, 20, 50, 44), size=(127, 95))] * 7)
    summary = predict(Detector(run.folder, threshold=0.15), video, tmp_path / "out", refresh=3)
    assert (summary.images, summary.detections, summary.priors) == (7, 7, {"live": 3, "carried": 4})
    ids = [one["image_id"] for one in json.loads((tmp_path / "out/detections.json").read_text())]
    assert ids == [f"clip.mkv/{frame:06}" for frame in range(1, 8)]
    with av.open(str(tmp_path / "out/drawn/clip.mp4")) as drawn:
        (stream,), frames = drawn.streams.video, [frame.to_ndarray(format="rgb24") for frame in drawn.decode()]
        assert (stream.codec_context.name, stream.average_rate, len(frames)) == (codec, 12, 7)
    np.testing.assert_allclose(frames[-1][35, 30], COLOURS[0], atol=15)
    assert cv2.VideoCapture(str(tmp_path / "out/drawn/clip.mp4")).read()[0]


def test_a_carried_prior_goes_on_from_the_detectors_box_and_leaves_no_ghost(run, live_colours):
    detector, parked = Detector(run.folder, threshold=0.15), (80, 60, 120, 90)
    frames = [picture((10, 10, 40, 40), *[parked][: step < 3]) for step in range(6)]
    found = [one for _, one in follow(detector, frames, refresh=10)]
    assert [len(detector.objects(one)) for one in found] == [2, 2, 2, 1, 1, 1]
    first, last = found[0].priors, found[-1].priors
    np.testing.assert_allclose(last.proposals.boxes, detector.objects(found[-2]).boxes, atol=0.01)
    assert np.abs(last.proposals.boxes - first.proposals.boxes[:1]).max() > 0.5
    np.testing.assert_allclose(last.polygons.vertices[[0, 2]].flatten(), last.proposals.boxes[0], atol=1e-3)
    np.testing.assert_array_equal(last.proposals.scores, first.proposals.scores[:1])
    np.testing.assert_array_equal(last.proposals.embeddings, first.proposals.embeddings[:1])


def test_a_carried_prior_keeps_up_with_a_moving_object(run, live_colours):
    detector = Detector(run.folder, threshold=0.15)
    boxes = np.array([(10 + 6 * step, 20, 34 + 6 * step, 44) for step in range(5)])
    found = [detector.objects(one) for _, one in follow(detector, map(picture, boxes), refresh=10)]
    assert (overlaps(np.concatenate([one.boxes for one in found]), boxes).diagonal() > 0.6).all()
