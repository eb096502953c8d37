import numpy as np
import pytest
import torch
import transformers
from toy_world import draw_image

from damm.configs.errors import SettingsError
from damm.configs.settings import ProposerSettings
from damm.pipeline.hardware import Hardware
from damm.pipeline.proposers import load_proposer
from damm.pipeline.proposers.grounding_dino import build_prompts
from damm.pipeline.proposers.phrases import choose_phrases
from damm.pipeline.weights import find_weights

IMAGE = draw_image(np.random.default_rng(0), (160, 96))[0]
SIZES = [IMAGE.size[::-1]]


def propose(folder, classes, dtype=torch.float32, **options):
    settings = ProposerSettings(model=folder, **{"threshold": 0} | options)
    phrases = choose_phrases(classes, {}, settings.prompts)
    hardware = Hardware(torch.device("cpu"), dtype)
    return load_proposer(find_weights(folder, "proposer"), phrases, settings, hardware).look([IMAGE])[0].proposals


def assert_agrees(proposals, theirs):
    """transformers leaves boxes unclipped and unsorted."""
    boxes = theirs["boxes"].numpy().clip(0, IMAGE.size * 2)
    rows = [row for row in np.argsort(-theirs["scores"].numpy()) if (boxes[row, 2:] > boxes[row, :2]).all()]
    assert len(rows) >= 3
    assert np.ptp(theirs["scores"].numpy()) > 1e-3
    np.testing.assert_allclose(proposals.scores.max(1), theirs["scores"][rows], atol=1e-5)
    np.testing.assert_allclose(proposals.boxes, boxes[rows], atol=1e-3)
    return rows


def run_zero_shot(folder, text):
    processor = transformers.AutoProcessor.from_pretrained(folder)
    model = transformers.AutoModelForZeroShotObjectDetection.from_pretrained(folder)
    if "grounding" in model.config.model_type:  # as the original code has it
        processor.image_processor = transformers.AutoImageProcessor.from_pretrained(folder, backend="pil")
    inputs = processor(images=IMAGE, text=text, return_tensors="pt")
    with torch.no_grad():
        return processor, inputs["input_ids"], model(**inputs)


@pytest.mark.parametrize("family", ["GroundingDino", "MMGroundingDino"])
def test_grounding_dino_agrees_with_transformers_post_processing(tiny, family):
    classes, folder = ["car", "person", "bus"], tiny("grounding_dino", family=family)
    processor, token_ids, outputs = run_zero_shot(folder, "car. person. bus.")
    # Its maximum also runs over the separators, which are no class.
    outputs.logits[:, :, [0, 2, 4, 6, 7]] = -torch.inf
    middle = float(outputs.logits[:, :, [1, 3, 5]].sigmoid().mean())
    theirs = processor.post_process_grounded_object_detection(outputs, token_ids, 0, middle, SIZES)[0]
    proposals = propose(folder, classes)
    rows = assert_agrees(proposals, theirs)
    np.testing.assert_allclose(proposals.embeddings, outputs.last_hidden_state[0, rows], atol=2e-3)
    named = [" ".join(np.array(classes)[scores > middle]) for scores in proposals.scores]
    assert any(named)
    assert named == [theirs["text_labels"][row] for row in rows]


def test_grounding_dino_scores_each_class_over_its_own_tokens(tiny):
    folder = tiny("grounding_dino")
    proposals = propose(folder, ["tricycle", "Awning-Tricycle", "traffic_light", "St. Bernard?"])
    _, _, outputs = run_zero_shot(folder, "tricycle. awning-tricycle. traffic light. st bernard.")
    scores = outputs.logits[0].sigmoid()
    expected = torch.stack([scores[:, span].mean(1) for span in ([1, 2], [4, 5, 6, 7], [9, 10], [12, 13])], 1)
    np.testing.assert_allclose(proposals.scores, expected[expected.amax(1).argsort(descending=True)], atol=1e-5)


def test_a_long_class_list_is_split_over_passes(tiny):
    folder, classes = tiny("grounding_dino"), [f"w{number} car" for number in range(25)]
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    prompts = build_prompts([(name, name) for name in classes], tokenizer, 32)
    assert [len(prompt.token_ids) for prompt in prompts] == [32, 32, 17]
    assert sum(prompt.phrase_weights.sum(0) for prompt in prompts).tolist() == [1] * 25
    best_in_last_pass = propose(folder, classes[20:]).scores.max(0)
    np.testing.assert_allclose(propose(folder, classes).scores.max(0)[20:], best_in_last_pass, atol=1e-5)


def test_an_unreadable_phrase_is_refused(tiny):
    with pytest.raises(SettingsError, match="--prompt 'zebra=PHRASE'"):
        propose(tiny("grounding_dino"), ["car", "zebra"])


@pytest.mark.parametrize("family", ["OwlViT", "Owlv2"])
def test_owl_agrees_with_transformers_post_processing(tiny, family):
    folder = tiny("owl", family=family)
    processor, _, outputs = run_zero_shot(folder, [["a photo of a car", "a photo of a person"]])
    theirs = processor.post_process_grounded_object_detection(outputs, threshold=0, target_sizes=SIZES)[0]
    proposals = propose(folder, ["car", "person"])
    rows = assert_agrees(proposals, theirs)
    assert proposals.scores.argmax(1).tolist() == theirs["labels"][rows].tolist()


def run_closed_set(folder):
    processor = transformers.AutoImageProcessor.from_pretrained(folder)
    with torch.no_grad():
        model = transformers.AutoModelForObjectDetection.from_pretrained(folder)
        return processor, model(**processor(images=IMAGE, return_tensors="pt"))


def test_a_softmax_detector_agrees_with_transformers_post_processing(tiny):
    processor, outputs = run_closed_set(tiny("detr"))
    proposals = propose(tiny("detr"), ["n/a", "red", "blue", "motorbike", "person"])
    assert_agrees(proposals, processor.post_process_object_detection(outputs, 0, SIZES)[0])


def test_a_sigmoid_detector_agrees_with_transformers_post_processing(tiny):
    folder = tiny("detr", family="ConditionalDetr")
    processor, outputs = run_closed_set(folder)
    theirs = processor.post_process_object_detection(outputs, 0, SIZES)[0]
    assert_agrees(propose(folder, ["blue"]), {key: values[theirs["labels"] == 2] for key, values in theirs.items()})


def test_rt_detr_agrees_with_transformers_post_processing(tiny):
    processor, outputs = run_closed_set(tiny("rt_detr"))
    assert_agrees(propose(tiny("rt_detr"), ["red"]), processor.post_process_object_detection(outputs, 0, SIZES)[0])


def test_closed_set_classes_match_by_name_synonym_or_prompt(tiny, caplog):
    classes = ["Red", "motorcycle", "motorbike", "crimson", "rider"]
    scores = propose(tiny("detr"), classes, prompts={"crimson": "red"}).scores
    assert scores[:, :4].all() and not scores[:, 4].any()
    np.testing.assert_array_equal(scores[:, [0, 1]], scores[:, [3, 2]])
    assert "does not know rider." in caplog.text
    with pytest.raises(SettingsError, match="Did you mean 'blue'"):
        propose(tiny("detr"), classes, prompts={"rider": "bleu"})
    with pytest.raises(SettingsError, match="Did you mean 'rider'"):
        propose(tiny("detr"), classes, prompts={"ridr": "blue"})


def test_a_street_datasets_people_are_a_closed_set_detectors_persons(tiny):
    scores = propose(tiny("detr"), ["person", "pedestrian", "People"]).scores
    assert scores.all() and (scores == scores[:, :1]).all()


def test_a_closed_set_class_is_found_whatever_its_separators(tiny):
    scores = propose(tiny("detr"), ["motorbike", "motor-bike", "Motor_Cycle", "motor bike"]).scores
    assert scores.all() and (scores == scores[:, :1]).all()


def test_the_threshold_and_the_cap_keep_the_best(tiny):
    everything = propose(tiny("detr"), ["red"])
    np.testing.assert_array_equal(propose(tiny("detr"), ["red"], max_priors=3).boxes, everything.boxes[:3])
    assert len(propose(tiny("detr"), ["red"], threshold=float(everything.scores[4, 0]))) == 5


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_low_precision_leaves_boxes_their_resolution(tiny, dtype):
    exact, lowered = (propose(tiny("detr"), ["red"], one).boxes for one in (torch.float32, dtype))
    assert 0 < np.abs(np.sort(exact, 0) - np.sort(lowered, 0)).max() < 0.15  # a bfloat16 head steps by 0.6 px here


@pytest.mark.parametrize("name", ["grounding_dino", "owl"])
def test_low_precision_keeps_text_prompted_scores_close(tiny, name):
    exact, lowered = (propose(tiny(name), ["car", "bus"], one).scores for one in (torch.float32, torch.bfloat16))
    assert 0 < np.abs(exact.max(1) - lowered.max(1)).max() < 0.02


@pytest.mark.parametrize("name", ["grounding_dino", "owl", "detr"])
def test_a_class_scores_as_the_best_of_its_phrases(tiny, name):
    apart = propose(tiny(name), ["a", "b", "c"], prompts={"a": "red", "b": "person", "c": "person"})
    joined = propose(tiny(name), ["a", "c"], prompts={"A": "red, person", "c": "person"})
    assert np.abs(apart.scores[:, 0] - apart.scores[:, 1]).max() > 1e-3
    np.testing.assert_allclose(joined.scores, np.stack([apart.scores[:, :2].max(1), apart.scores[:, 2]], 1), atol=1e-6)
