from itertools import groupby

from checked_model import CheckedModel

from bench import catalog
from bench.samples import LINES, page, pixels


def test_detection_marks_each_line():
    model = CheckedModel(catalog.ocr_detector())
    for batch, lines, width, height in (1, 4, 640, 480), (1, 1, 480, 32), (2, 3, 736, 224), (1, 2, 960, 544):
        (text_map,) = model.run({"x": pixels([page(LINES[:lines], width, height)] * batch)})
        rows_with_text = text_map[-1, 0].max(1) > 0.5
        assert sum(is_text for is_text, _ in groupby(rows_with_text)) == lines


def test_recognition_reads_each_line():
    model = CheckedModel(catalog.ocr_recogniser())
    alphabet = ["", *model.model.metadata["character"].splitlines(), " "]
    for lines, width in (LINES[3:], 480), (LINES, 777), (LINES[1:3], 640), (["42"], 48):
        (scores,) = model.run({"x": pixels([page([line], width, 48) for line in lines])})
        for line, steps in zip(lines, scores.argmax(-1), strict=True):
            read = "".join(alphabet[index] for index, _ in groupby(steps))
            assert read.replace(" ", "") == line.replace(" ", "")  # the model is unsure of spaces


def test_direction_tells_upside_down_from_upright():
    model = CheckedModel(catalog.ocr_direction())
    for turns, width in ([0], 192), ([1, 0, 1], 192), ([0, 1], 250):
        (scores,) = model.run(
            {"x": pixels([page(["quick brown fox"], width, 48).rotate(180 * turn) for turn in turns])}
        )
        assert scores.argmax(1).tolist() == turns
