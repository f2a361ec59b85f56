"""Runs one exported model on the GPU, and compares its outputs with the CPU's.

It does not import PyTorch, so all that a sanitizer sees of it is Ferrule's doing.
"""

import argparse
import warnings
from pathlib import Path

import ferrule
from bench.agreement import check_agreement
from bench.gpu.cases import ONNX_FILE, TOLERANCES, load_cases

REPEATS = 6  # enough for each shape's work to be launched directly, recorded as a graph and replayed


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--backends", nargs="*", default=[])
    parser.add_argument("--once", action="store_true", help="run only the first input, once")
    arguments = parser.parse_args()
    cases = load_cases(arguments.folder)

    from_ferrule = from_pytorch = 0.0
    with warnings.catch_warnings(record=True) as fallbacks:
        warnings.simplefilter("always", RuntimeWarning)
        model = ferrule.load(arguments.folder / ONNX_FILE, target="cuda", backends=arguments.backends, cache=False)
        for case in cases[:1] if arguments.once else cases * REPEATS:
            outputs = list(model.run(case.feed).values())
            from_ferrule = max(from_ferrule, check_agreement(outputs, case.from_ferrule, TOLERANCES["float32"]))
            from_pytorch = max(from_pytorch, check_agreement(outputs, case.from_pytorch, TOLERANCES["float32"]))
    print(f"within {from_ferrule:.0e} of Ferrule on the CPU and {from_pytorch:.0e} of PyTorch", flush=True)

    # Right answers must also have come about in the right way.
    report = model.report()
    faults = [f"it warned: {warning.message}" for warning in fallbacks]
    used = {node["backend"] for node in report["nodes"]}
    faults += [f"the backend {name} took no node" for name in arguments.backends if name not in used]
    if report["compiles"] != 1:
        faults.append(f"it compiled {report['compiles']} times")
    if faults:
        raise SystemExit("\n".join(faults))


if __name__ == "__main__":
    main()
