import pytest

from damm.configs.spelling import find_class

KNOWN = ["traffic light", "dining table", "pedestrian", "person", "zone 12", "zone 1-2"]


@pytest.mark.parametrize(
    ("name", "place"),
    [
        ("traffic-light", 0),
        ("TrafficLight", 0),
        ("traffic_light", 0),
        ("diningtable", 1),
        ("Person", 3),
        ("people", 2),
        ("zone_12", 4),
        ("zone 1_2", 5),
        ("traffic", None),
    ],
)
def test_a_class_is_found_by_its_letters_before_its_synonyms(name, place):
    assert find_class(name, KNOWN) == place
