import io
import json
import re

import numpy as np
import pytest
from drawn_scenes import MEDIUM, SMALL, STREET, Thing, inspection_of, outline, priors_of
from PIL import Image, ImageOps
from playwright.sync_api import expect
from toy_world import store

from damm.cache import PriorCache, content_key
from damm.detector.traces import WITH_PRIORS
from damm.pipeline.datasets import open_dataset
from damm.viewer import Inspection, Run, describe, write_copy, write_report

PATCH = (30, 50, 12, 20)  # xywh, off the centre, of the one blue thing in a black image
BLUE, YELLOW = (0, 0, 255), (255, 216, 77)  # the patch, and the first class's colour


@pytest.fixture(params=["served", "copy"])
def address_of(request, serve, tmp_path):
    """Whatever a test asks of the served page, it also asks of the static copy, opened from its file."""

    def publish(inspection):
        if request.param == "served":
            return serve(inspection, threshold=0.5).address
        write_copy(inspection, tmp_path / "copy.html", threshold=0.5)
        return (tmp_path / "copy.html").as_uri()

    return publish


def canvas_pixels(page):
    return np.asarray(Image.open(io.BytesIO(page.locator(".canvas canvas").screenshot())).convert("RGB")).astype(int)


def bounds_of(pixels, colour):
    """xyxy of the screen pixels that are nearer to the colour than to black."""
    rows, columns = np.nonzero(np.abs(pixels - colour).max(2) < 128)
    return np.array([columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]) if len(rows) else None


def point_at(page, x, y, size=(200, 100)):
    """Moves the pointer to a pixel of an image that fits the view."""
    area = page.locator(".canvas canvas").bounding_box()
    scale = min((area["width"] - 24) / size[0], (area["height"] - 24) / size[1])
    centre = area["x"] + area["width"] / 2, area["y"] + area["height"] / 2
    page.mouse.move(centre[0] + (x - size[0] / 2) * scale, centre[1] + (y - size[1] / 2) * scale)


def open_image(page, address, image_id, options=""):
    page.goto(f"{address}#image?id={image_id}{options}")
    expect(page.locator("canvas")).to_have_attribute("data-id", image_id)


def expect_counts(page, *counts):
    expect(page.locator("[data-slot=verdicts] b")).to_have_text([str(count) for count in counts])


def expect_cards(page, names):
    expect(page.locator(".card .file")).to_have_text([re.compile(rf"{name}\.png$") for name in names])


@pytest.mark.parametrize("orientation", [1, 3, 6, 7])
def test_a_polygon_lands_on_its_pixels_however_the_image_is_stored_zoomed_and_panned(
    page, serve, tmp_path, orientation
):
    x, y, width, height = PATCH
    upright = Image.new("RGB", (100, 160))
    upright.paste(BLUE, (x, y, x + width, y + height))
    turns = {3: Image.Transpose.ROTATE_180, 6: Image.Transpose.ROTATE_90, 7: Image.Transpose.TRANSVERSE}
    exif, path = Image.Exif(), tmp_path / "data/val/a.jpg"
    exif[274] = orientation
    path.parent.mkdir(parents=True)
    (upright.transpose(turns[orientation]) if orientation in turns else upright).save(
        path, exif=exif, quality=100, subsampling=0
    )
    assert np.abs(np.asarray(ImageOps.exif_transpose(Image.open(path)), int) - np.asarray(upright)).max() < 9
    inspection = inspection_of(tmp_path, {"val/a.jpg": [Thing(PATCH), Thing(PATCH, 0, 0.9, outline(PATCH))]})
    open_image(page, serve(inspection).address, "val-0", "&labels=0&names=0&polygons=0")

    def patch_under_its_polygon():
        page.mouse.move(0, 0)
        patch = bounds_of(bare := canvas_pixels(page), BLUE)
        assert bounds_of(bare, YELLOW) is None
        page.keyboard.press("p")
        np.testing.assert_allclose(
            bounds_of(canvas_pixels(page), YELLOW), patch, atol=2
        )  # screen pixels; the line's width
        page.keyboard.press("p")
        return patch

    fitted = patch_under_its_polygon()
    assert (fitted[3] - fitted[1]) / (fitted[2] - fitted[0]) == pytest.approx(height / width, rel=0.05)
    point_at(page, x, y, upright.size)
    page.mouse.wheel(0, -400)
    page.mouse.wheel(0, -300)
    expect(page.locator("[data-slot=fit]")).to_have_text(re.compile(r"1[45]\d\d%"))
    zoomed = patch_under_its_polygon()
    np.testing.assert_allclose(zoomed[:2], fitted[:2], atol=6)  # the corner stayed under the pointer
    assert zoomed[2] - zoomed[0] > 14 * width
    page.mouse.move(700, 400)
    page.mouse.down()
    page.mouse.move(790, 350)
    page.mouse.up()
    panned = patch_under_its_polygon()
    np.testing.assert_allclose(panned, zoomed + np.array([90, -50, 90, -50]), atol=1)
    expect(page).to_have_url(re.compile(r"polygons=0.*zoom="))
    page.reload()
    expect(page.locator("canvas")).to_have_attribute("data-id", "val-0")
    np.testing.assert_array_equal(bounds_of(canvas_pixels(page), BLUE), panned)


def test_the_overview(page, address_of, tmp_path):
    page.goto(address_of(inspection_of(tmp_path, STREET)))
    expect(page.locator(".stat b")).to_have_text(["100%", "2.3", "75.0%", "50.0%", "0.83", "0.75"])
    expect(page.locator(".advice")).to_contain_text("bus is never proposed")
    expect(page.locator("[data-slot=settings]")).to_contain_text("colours-a")
    expect(page.locator(".js-plotly-plot")).to_have_count(5)
    expect(page.get_by_text("best F1")).to_have_count(1)
    expect(page.locator("tr.total .share")).to_have_text(["75%", "100%", "50%", "–", "50%", "100%", "25%", "–"])  # noqa: RUF001
    page.get_by_role("button", name="At the best threshold").click()
    expect(page.locator("tr.total .share").first).to_have_text("50%")
    page.get_by_role("button", name="train").click()
    expect(page.locator(".stat b").nth(2)).to_have_text("100.0%")
    page.get_by_role("button", name="All", exact=True).click()
    page.get_by_role("link", name="bus").click()
    expect_cards(page, "c")
    expect(page.locator("#error")).to_be_hidden()


def test_without_a_hit_no_threshold_is_called_the_best(page, serve, tmp_path):
    page.goto(serve(inspection_of(tmp_path, {"val/a.png": [Thing(SMALL)]})).address)
    expect(page.locator("[data-slot=curve] .scatterlayer .trace").first).to_be_attached()
    expect(page.get_by_text("best F1")).to_have_count(0)


def test_the_gallery(page, address_of, tmp_path):
    page.goto(f"{address_of(inspection_of(tmp_path, STREET))}#gallery")
    expect_cards(page, "abc")
    for sort, names in (("Most missed", "cab"), ("Most false priors", "bac")):
        page.get_by_label("Sort").select_option(label=sort)
        expect_cards(page, names)
    expect(page.locator(".card .legend span")).to_contain_text(["1 hit", "0 missed", "2 false"])
    page.get_by_label("Score").fill("0.4")
    expect_cards(page, "bca")
    page.get_by_label("Sort").select_option(label="Worst masks")
    expect_cards(page, "bac")
    expect(page.locator(".card").first).to_contain_text("IoU 0.50")
    page.get_by_role("button", name="val").click()
    expect_cards(page, "bc")
    page.get_by_label("File name", exact=True).fill("B.P")
    expect_cards(page, "b")
    page.get_by_label("Class", exact=True).select_option("bus")
    expect(page.get_by_text("No image fits")).to_be_visible()
    page.get_by_label("File name", exact=True).fill("")
    page.locator(".card").click()
    expect(page.locator("[data-slot=name]")).to_have_text("val/c.png")
    page.go_back()
    expect_cards(page, "c")


def test_pages_of_the_gallery_and_the_way_back_to_them(page, serve, tmp_path):
    inspection = inspection_of(tmp_path, {f"val/{number}.png": STREET["train/a.png"] for number in range(26)})
    page.goto(f"{serve(inspection).address}#gallery")
    page.get_by_role("button", name="Next").click()
    expect_cards(page, [24, 25])
    page.locator(".card").first.click()
    expect(page.locator("[data-slot=place]")).to_have_text("25 of 26")
    page.keyboard.press("ArrowLeft")
    page.keyboard.press("Escape")
    expect_cards(page, range(24))


def test_the_image_view(page, address_of, tmp_path):
    open_image(page, address_of(inspection_of(tmp_path, STREET)), "val-0")
    expect_counts(page, 1, 0, 2)
    page.get_by_label("Score").fill("0.75")
    expect_counts(page, 1, 0, 0)
    point_at(page, 70, 30)
    details = ["hit, box IoU 1.00", "40 × 40 px", "4 vertices in 1 part", "0.50", "0.50"]  # noqa: RUF001
    expect(page.get_by_role("tooltip").locator("dd")).to_have_text(details)
    page.mouse.click(1000, 700)
    seen = [canvas_pixels(page)]
    for key in "vbnlmpc":
        page.keyboard.press(key)
        seen.append(canvas_pixels(page))
        assert (seen[-1] != seen[-2]).any(), key
    expect(page.get_by_label("Vertices")).to_be_checked()

    page.keyboard.press("ArrowRight")
    expect_counts(page, 0, 2, 0)
    expect(page).to_have_url(re.compile("id=val-1"))
    point_at(page, 70, 30)
    expect(page.get_by_role("tooltip")).to_contain_text(re.compile("bus: missed.*Taken forcar 0.40"))
    page.get_by_label("Score").fill("0.29")
    expect_counts(page, 1, 1, 1)
    point_at(page, 185, 85)
    expect(page.get_by_role("tooltip")).to_contain_text("car: crowd")
    page.get_by_label("Ignored").uncheck()
    point_at(page, 184, 84)
    expect(page.get_by_role("tooltip")).to_be_hidden()
    page.keyboard.press("]")
    expect_counts(page, 0, 2, 1)
    expect(page.locator("#error")).to_be_hidden()


def test_the_page_follows_the_opening_of_the_dataset_and_a_running_precompute(page, serve, tmp_path):
    inspection = inspection_of(tmp_path, STREET, uncached=["val/b.png"])
    server = serve(inspection, threshold=0.5)
    server.inspection = None
    page.goto(f"{server.address}#image?id=val-0")
    expect(page.locator("[data-slot=coverage]")).to_contain_text("The cache holds 2 images")
    server.inspection = inspection
    expect(page.locator(".notice")).to_have_text("No priors are cached for this image")
    added = {content_key(tmp_path / "data/val/b.png"): priors_of(STREET["val/b.png"])}
    store(tmp_path / "cache", added, inspection.cache.variant)
    inspection.catch_up()
    expect_counts(page, 1, 0, 2)


def test_unlabelled_images_have_counts_and_no_mistakes(page, serve, tmp_path):
    cache = inspection_of(tmp_path, STREET).cache
    inspection = Inspection(open_dataset(tmp_path / "data/val", classes=cache.variant.classes), cache)
    inspection.read()
    page.goto(serve(inspection).address)
    expect(page.locator("tbody tr").first.locator("td")).to_have_text(["car", "6", "3.0"])
    page.get_by_role("link", name="car").click()
    expect(page.locator(".card").first).to_contain_text("3 priors")
    expect(page.get_by_label("Sort").locator("option")).to_have_text(["File name", "Worst masks"])


def test_leaving_a_view_while_it_loads_does_not_stop_the_updates(page, serve, tmp_path):
    inspection, held = inspection_of(tmp_path, STREET), []
    inspection.is_done = False
    page.route("**/api/overview*", lambda route: held.append(route))
    with page.expect_request("**/api/overview*"):
        page.goto(serve(inspection).address)
    page.get_by_role("link", name="Gallery").click()
    expect_cards(page, "abc")
    held[0].continue_()
    inspection.is_done = True
    expect(page.locator("#status")).to_have_text("3 images")
    expect(page.locator("#error")).to_be_hidden()


def test_a_broken_image_and_a_wrong_link_get_a_message(page, serve, tmp_path):
    address = serve(inspection_of(tmp_path, STREET)).address
    (tmp_path / "data/val/b.png").write_text("cut short")
    open_image(page, address, "val-0", "&threshold=x&class=x&zoom=x&subject=x&sort=x&split=x&layer=x&colour=x")
    expect(page.locator(".notice")).to_contain_text("is not a readable image")
    expect(page.locator("#error")).to_be_hidden()
    page.goto(f"{address}#image?id=val-2")
    expect(page.locator("#error")).to_contain_text("no such image")


def test_a_runs_mistakes_queries_and_pruning(page, serve, run):
    inspection = Inspection(run.dataset, run.cache, Run(run.folder))
    inspection.read()
    page.goto(serve(inspection).address)
    mistakes = describe(inspection)["model"]["splits"]["val"][WITH_PRIORS]
    expect(page.locator("[data-slot=mistakes]")).to_contain_text(
        f"{mistakes['hits']} hits, {mistakes['misses']} missed"
    )
    page.locator(".card", has_text="1.png").click()
    expect(page.locator("canvas")).to_have_attribute("data-id", "val-0")
    page.get_by_label("Score").fill("0.15")
    sample, key = run.dataset.split("val")[0], content_key(run.dataset.split("val")[0].path)
    expect(page.locator("aside")).to_contain_text(re.compile(r"Hits by query: [1-9] prior, 0 selected, 0 learned"))
    point_at(page, *sample.labels.boxes[0].reshape(2, 2).mean(0), (128, 96))
    expect(page.get_by_role("tooltip")).to_contain_text("Queryprior")
    sizes, seen = inspection.run.traces.get(WITH_PRIORS, key).layer_sizes.tolist(), canvas_pixels(page)
    for layer, (size, kept) in enumerate(zip(sizes, [*sizes[1:], sizes[-1]], strict=True), 1):
        page.get_by_label("Layer", exact=True).fill(str(layer))
        expect_counts(page, kept, size - kept)
        seen, before = canvas_pixels(page), seen
        assert (seen != before).any()
    page.get_by_label("Show").select_option(label="Model without priors")
    expect(page.locator("aside tbody tr").first).to_have_text("prior00")
    expect(page.locator("#error")).to_be_hidden()


def test_the_report_opens_from_its_file(page, run):
    page.goto(write_report(run.dataset, run.cache, run.folder).as_uri())
    rows = (run.summary.priors_alone, run.summary.with_priors, run.summary.without_priors)
    expect(page.locator(".scores td:nth-child(2)")).to_have_text([f"{row.figures['AP']:.1f}" for row in rows])
    for slot, part, count in [
        ("classes", ".bars .point", 6),
        ("validation", ".scatterlayer .point", 4),
        ("losses", ".scatterlayer .trace:last-child .point", 1),
        ("curves", ".scatterlayer .trace", 2),
        ("confusion", ".heatmaplayer image", 1),
    ]:
        expect(page.locator(f"[data-slot={slot}] {part}")).to_have_count(count)
    expect(page.locator("[data-slot=losses] .legend")).to_contain_text("total")
    expect(page.locator(".card .legend span")).to_have_count(3 * 8)
    expect(page.locator(".card").first).to_have_attribute("href", re.compile("sort=mistakes"))
    expect(page.locator("[data-slot=legend] span")).to_have_text(["hit", "missed", "false"])
    page.locator(".card").first.click()
    expect(page.get_by_label("Layer", exact=True)).to_be_visible()
    expect(page.locator("#error")).to_be_hidden()


def test_names_stay_text(page, address_of, tmp_path):
    classes = ("</script><script>document.title='run'</script>", "<a href='x'>\"../</a>&lt;", "__proto__")
    file = "<img src=x onerror=\"document.title='run'\"> <script> {{7*7}} ..%2f #?'.png"
    things = [Thing(SMALL), Thing(SMALL, 0, 0.9, outline(SMALL)), Thing(MEDIUM, 1)]
    address = address_of(inspection_of(tmp_path, {f"val/../val/{file}": things}, classes))

    def nothing_became_markup():
        assert page.title() == "data · DAMM" and not page.locator("main script, main img, main a[href=x]").count()
        expect(page.locator("#error")).to_be_hidden()

    page.goto(address)
    expect(page.locator("td a")).to_have_text(["All classes", *classes])
    expect(page.locator(".advice")).to_contain_text(f"{classes[1]} is never proposed")
    nothing_became_markup()
    page.locator("td a").nth(1).click()
    expect(page.locator(".card .file")).to_contain_text(file)
    expect(page.get_by_label("Class", exact=True)).to_have_value(classes[0])
    nothing_became_markup()
    page.locator(".card").click()
    expect(page.locator("[data-slot=name]")).to_have_text(f"val/{file}")
    expect(page.locator(".notice")).to_be_hidden()
    point_at(page, 20, 20)
    expect(page.get_by_role("tooltip").locator("b")).to_have_text(f"{classes[0]} 0.90")
    nothing_became_markup()


def test_names_stay_text_in_plots(page, run):
    names = ("<script>'x'</script>", '<a href="../">&lt;</a>')
    for path in [*run.dataset.root.rglob("*.json"), *run.cache.folder.rglob("*.json"), run.folder / "run.json"]:
        path.write_text(path.read_text().replace('"red"', json.dumps(names[0])).replace('"blue"', json.dumps(names[1])))
    page.goto(write_report(open_dataset(run.dataset.root), PriorCache(run.cache.folder), run.folder).as_uri())
    for labels in ("[data-slot=classes] .xtick", "[data-slot=curves] .legendtext", "[data-slot=confusion] .ytick"):
        for name in names:
            expect(page.locator(labels).get_by_text(name, exact=True)).to_be_visible()
    assert not page.locator("svg a, main script").count()
