import pickle
import sys
from pathlib import Path

import numpy as np
import paddle

sys.path[0] = str(Path(__file__).parents[1])

from paddle_cases.writing import CASES, STAND_INS, is_json  # noqa: E402


def answer(program, feed, outputs):
    """In a scope of its own, since tensor arrays and sequence offsets outlive a run."""
    with paddle.static.scope_guard(paddle.static.global_scope().new_scope()):
        results = paddle.static.Executor(paddle.CPUPlace()).run(program, feed, outputs, return_numpy=False)
        return [np.array(result) for result in results]


def save(name, folder):
    function, inputs, _ = CASES[name]
    program, startup = paddle.static.Program(), paddle.static.Program()
    with paddle.static.program_guard(program, startup):
        variables = [
            paddle.static.data(f"x{i}", [-1 if isinstance(size, str) else size for size in spec.shape], spec.dtype)
            for i, spec in enumerate(inputs)
        ]
        outputs = list(function(*variables))
    executor = paddle.static.Executor(paddle.CPUPlace())
    executor.run(startup)
    paddle.static.save_inference_model(str(folder / "model"), variables, outputs, executor, program=program)

    while STAND_INS:
        saved, stand_in = STAND_INS.pop()
        saved.replace_all_uses_with(stand_in)
        outputs = [stand_in if output.is_same(saved) else output for output in outputs]

    random = np.random.default_rng(0)
    feeds = [{f"x{i}": spec.sample(run, random) for i, spec in enumerate(inputs)} for run in range(3)]
    runs = [(feed, answer(program, feed, outputs)) for feed in feeds]
    (folder / "runs.pickle").write_bytes(pickle.dumps(runs))


def main(folder, *names):
    paddle.enable_static()
    paddle.seed(0)
    for name in names or CASES:
        if ("json" if is_json() else "pdmodel") in CASES[name][2]:
            save(name, Path(folder) / name)


main(*sys.argv[1:])
