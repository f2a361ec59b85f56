"""insightface finds the faces in a photograph, and embeds each."""

import cv2  # type: ignore[import-not-found]
from insightface.app import FaceAnalysis  # type: ignore[import-not-found]

from bench.clients import Answer, Call, main


def load(folder: str, photograph: str) -> Call:
    app, image = FaceAnalysis(folder, providers=["CPUExecutionProvider"]), cv2.imread(photograph)
    app.prepare(ctx_id=-1)

    def analyse() -> Answer:
        faces = app.get(image)
        answer = {
            field: [getattr(face, field) for face in faces]
            for field in ("bbox", "kps", "det_score", "normed_embedding")
        }
        return answer | {"embedding_of_image": app.models["recognition"].get_feat(image)}

    return analyse


if __name__ == "__main__":
    main(load)
