"""A model in Ferrule, with ONNX Runtime beside it as the judge."""

import ferrule
from bench.agreement import check_agreement
from bench.engines import import_onnxruntime


class CheckedModel:
    def __init__(self, path):
        self.model = ferrule.load(path, cache=False)
        self.run_reference = import_onnxruntime().load(path, 1)

    def run_both(self, feed, reference_feed):
        """Ferrule's outputs and ONNX Runtime's. Whatever the sizes, one compile must have served every run."""
        outputs = list(self.model.run(feed).values())
        assert self.model.report()["compiles"] == 1
        return outputs, self.run_reference(reference_feed)

    def run(self, feed):
        """Ferrule's outputs, which must agree with ONNX Runtime's."""
        outputs, expected = self.run_both(feed, feed)
        check_agreement(outputs, expected)
        return outputs
