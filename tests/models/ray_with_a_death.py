"""Runs the Ray example with a worker that is killed in the middle of a batch, and saves the rows in a folder."""

import os
import pickle
import signal
import sys
import time
from contextlib import suppress
from pathlib import Path

from batch_inference import Classifier, classify, drawn_digits, local_cluster, ray

FOLDER = Path(sys.argv[1])


class MortalClassifier(Classifier):
    batches = 0

    def __call__(self, batch):
        results = super().__call__(batch)
        self.batches += 1
        if self.batches == 3:
            with suppress(FileExistsError):  # Only the first to get here dies.
                with (FOLDER / "killed").open("x") as file:
                    file.write(str(os.getpid()))
                os.kill(os.getpid(), signal.SIGKILL)
        time.sleep(0.1)  # So that no worker finishes the job before the others have started.
        facts = {
            "worker": os.getpid(),
            "node": ray.get_runtime_context().get_node_id(),
            "has_compiler": "libferrule_codegen" in Path("/proc/self/maps").read_text(),
        }
        return results | {name: [fact] * len(batch["id"]) for name, fact in facts.items()}


with local_cluster():
    # Three workers do not fit on one node.
    rows = classify(drawn_digits(2000), MortalClassifier, workers=3).take_all()
(FOLDER / "rows").write_bytes(pickle.dumps([dict(row) for row in rows]))
