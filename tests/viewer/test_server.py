import io
import json
from http.client import HTTPConnection

import numpy as np
import pytest
from drawn_scenes import STREET, inspection_of
from PIL import Image

from damm.configs.errors import DammError
from damm.viewer import Server


@pytest.fixture
def server(tmp_path, serve):
    return serve(inspection_of(tmp_path, STREET))


def get(server, path, method="GET", **headers):
    connection = HTTPConnection("127.0.0.1", server.port)
    connection.request(method, path, headers=headers)
    with connection.getresponse() as response:
        return response.status, response.read()


def test_it_listens_on_loopback_alone(server):
    assert server._http.socket.getsockname() == ("127.0.0.1", server.port)


@pytest.mark.parametrize("path", ["/", "/plotly.js", "/api/about", "/api/images/0", "/images/0.jpg"])
def test_a_foreign_host_header_is_refused_and_a_tunnel_is_not(server, path):
    for host in ("example.com", f"example.com:{server.port}", "localhost.example.com", "127.0.0.1.example.com", ""):
        assert get(server, path, Host=host)[0] == 400, host
    for host in ("localhost:9999", "127.0.0.1:9999", "[::1]:9999", "localhost"):
        assert get(server, path, Host=host)[0] == 200, host


def test_only_the_datasets_images_are_handed_out(server, tmp_path):
    Image.new("RGB", (9, 9)).save(tmp_path / "data/unlisted.jpg")
    (tmp_path / "private.txt").write_text("private")
    names = ("3.jpg", "-1.jpg", "unlisted.jpg", "val/b.png", "val.json", "../private.txt", "%2e%2e%2fprivate.txt")
    for folder in ("", "/images", "/thumbnails", "/api/images", "/static"):
        for name in (*names, str(tmp_path / "private.txt").lstrip("/"), "3", "page.html"):
            assert get(server, f"{folder}/{name}")[0] == 404, (folder, name)
    assert Image.open(io.BytesIO(get(server, "/images/2.jpg")[1])).size == (200, 100)
    assert get(server, "/images/2.jpg", "POST")[0] == 405


def test_a_listed_file_that_is_no_image_is_not_sent(server, tmp_path):
    (tmp_path / "private.txt").write_text("private words")
    (tmp_path / "data/train/a.png").unlink()
    (tmp_path / "data/train/a.png").symlink_to(tmp_path / "private.txt")
    status, body = get(server, "/images/0.jpg")
    assert status == 422 and b"is not a readable image" in body and b"private words" not in body


def test_a_16_bit_tiff_is_sent_as_a_browser_can_show_it(tmp_path, serve):
    (tmp_path / "data/val").mkdir(parents=True)
    Image.fromarray(np.full((100, 200), 100 << 8, np.uint16)).save(tmp_path / "data/val/a.tif")
    image = Image.open(
        io.BytesIO(get(serve(inspection_of(tmp_path, {"val/a.tif": STREET["val/b.png"]})), "/images/0.jpg")[1])
    )
    assert (image.format, image.getpixel((5, 5))) == ("JPEG", (100, 100, 100))


@pytest.mark.parametrize(
    ("query", "status"),
    [
        ("threshold=nan", 422),
        ("threshold=0&sort=x", 422),
        ("threshold=0&split=x", 404),
        ("threshold=0&class_id=99999", 200),
    ],
)
def test_a_bad_query_is_no_fault_of_the_server(server, query, status):
    assert get(server, f"/api/order?subject=priors&{query}")[0] == status


def test_the_caches_own_figures_are_there_before_the_dataset(server):
    server.inspection = None
    assert json.loads(get(server, "/api/about")[1]) is None and get(server, "/images/0.jpg")[0] == 503
    figures = json.loads(get(server, "/api/overview")[1])
    assert (figures["cached"], figures["polygons"]["count"]) == (3, 7)


def test_a_busy_port_gets_a_message(server):
    with pytest.raises(DammError, match=rf"Port {server.port} .*in use.* --port"):
        Server(None, server.port)
