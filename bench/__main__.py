"""The benchmark's command line. It exits with 1 when Ferrule fails on a model or gives a wrong answer."""

import argparse
import json
import sys
from collections.abc import Callable, Collection

from bench import report
from bench.catalog import MODELS, SETS
from bench.engines import ENGINES, REFERENCE
from bench.race import add_warm_starts, run_race


def positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a positive whole number")
    return int(text)


def one_of(names: Collection[str]) -> Callable[[str], str]:
    def parse(text: str) -> str:
        if text not in names:
            raise argparse.ArgumentTypeError(f"{text!r} is not one of {', '.join(names)}")
        return text

    return parse


def comma_separated(parse: Callable[[str], object]) -> Callable[[str], list[object]]:
    return lambda text: [parse(item) for item in text.split(",")]


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="python -m bench",
        description="Race Ferrule against ONNX Runtime and OpenVINO, after checking their outputs.",
        epilog="\n".join(
            f"the set {title}:\n" + "".join(f"  {name:<18}{model.description}\n" for name, model in models.items())
            for title, models in SETS.items()
        ),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("models", nargs="*", type=one_of([*SETS, *MODELS]), help="models or sets; default: all of those below")
    add("--threads", type=comma_separated(positive), default="1,2", help="default: %(default)s")
    add(
        "--engines",
        type=comma_separated(one_of(ENGINES)),
        default=",".join(ENGINES),
        help=f"default: %(default)s; {REFERENCE} always takes part, as the reference",
    )
    add("--target", default="host", help="the CPU that Ferrule generates code for; default: %(default)s")
    add("--rounds", type=positive, default=9, help="timed turns of each engine; default: %(default)s")
    add("--loads", type=positive, default=3, help="fresh processes whose start is timed; default: %(default)s")
    add("--json", action="store_true", help="print the figures as JSON, and the table to stderr")
    return parser.parse_args()


def main() -> int:
    arguments = parse_arguments()
    models = [model for name in arguments.models or SETS for model in SETS.get(name, [name])]
    for model in models:  # downloads and exports come first, so that their messages stay out of the table
        MODELS[model].path()

    table = sys.stderr if arguments.json else sys.stdout
    print(report.HEADING, file=table)
    races = []
    for model in models:
        for threads in arguments.threads:
            races.append(
                run_race(model, arguments.engines, threads, arguments.rounds, arguments.loads, arguments.target)
            )
            if "ferrule" in races[-1].entries:
                add_warm_starts(races[-1], arguments.loads, arguments.target)
            print(report.as_rows(races[-1]), end="\n\n", file=table, flush=True)
    data = report.as_data(races, arguments.target)
    print(report.as_summary(data), file=table)
    if arguments.json:
        print(json.dumps(data, indent=2))
    return 1 if any("ferrule" in race.failures for race in races) else 0


if __name__ == "__main__":
    sys.exit(main())
