import numpy as np
import pytest

from sgg.evaluation.evaluator import Evaluator
from sgg.evaluation.ranking import Prediction
from tests.evaluation.cases import APART, all_pairs, make_scenes, random_prediction, random_scenes


def test_a_second_detection_of_one_box_is_wrong():
    evaluator = Evaluator(make_scenes([("test", APART[:2], [1, 1], [[0, 1, 1]])]), "test", "sgdet")
    boxes = np.array([APART[0], APART[0], APART[1]])
    evaluator.add(0, Prediction(boxes, np.ones(3, int), np.array([0.9, 0.8, 0.7]), all_pairs(0), np.empty((0, 5))))
    assert evaluator.results().metrics()["mAP@50"] == pytest.approx(100 * (51 + 50 * 2 / 3) / 101)


@pytest.mark.parametrize("seed", range(3))
def test_mean_average_precision_equals_cocos(seed):
    coco, cocoeval = pytest.importorskip("pycocotools.coco"), pytest.importorskip("pycocotools.cocoeval")
    rng = np.random.default_rng(seed)
    scenes = random_scenes(rng, 60)
    images = [image for image in scenes.images("test").tolist() if len(scenes[image].relations)]
    evaluator = Evaluator(scenes, "test", "sgdet")
    annotated, detected = [], []

    def entry(image, box, label):
        bbox = [*box[:2].tolist(), *(box[2:] - box[:2]).tolist()]
        return {"image_id": image, "category_id": int(label), "bbox": bbox, "area": 1, "iscrowd": 0}

    for image in images:
        scene = scenes[image]
        prediction = random_prediction(rng, scene, "sgdet", ties=True)
        prediction = prediction._replace(boxes=prediction.boxes + rng.normal(0, 0.03, prediction.boxes.shape))
        evaluator.add(image, prediction)
        annotated += [entry(image, box, label) for box, label in zip(scene.boxes, scene.labels, strict=True)]
        detected += [entry(image, box, label) | {"score": s} for box, label, s in zip(*prediction[:3], strict=True)]
    truth = coco.COCO()
    truth.dataset = {
        "info": {},
        "images": [{"id": image} for image in images],
        "categories": [{"id": 1}, {"id": 2}],
        "annotations": [item | {"id": number} for number, item in enumerate(annotated, 1)],
    }
    truth.createIndex()
    reference = cocoeval.COCOeval(truth, truth.loadRes(detected), "bbox")
    reference.evaluate()
    reference.accumulate()
    reference.summarize()
    assert evaluator.results().metrics()["mAP@50"] == pytest.approx(100 * reference.stats[1])
