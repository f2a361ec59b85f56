"""ultralytics detects objects with a YOLO model that it has exported."""

from ultralytics import YOLO  # type: ignore[import-not-found]

from bench.clients import Answer, Call, main


def load(file: str, photograph: str) -> Call:
    model = YOLO(file, task="detect")

    def detect() -> Answer:
        boxes = model(photograph, verbose=False)[0].boxes
        return {"classes": [model.names[int(each)] for each in boxes.cls], "boxes": boxes.xyxy, "scores": boxes.conf}

    return detect


if __name__ == "__main__":
    main(load)
