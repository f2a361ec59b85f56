"""A pass in Python: it replaces x * sigmoid(x) with the cheaper hard swish, which changes the results a little.

python -m ferrule opt MODEL --plugins swish_pass.py --passes harden-swish
"""

import ferrule
from ferrule.graph import Builder, Node, Program, Target, Value


def harden(builder: Builder, node: Node) -> Value | None:
    found = node.outputs[0].match("mul(x, sigmoid(x))") if node.op == "mul" else None
    return builder.add("hard_swish", found[0]) if found else None


def harden_swish(program: Program, fetch: list[str], target: Target) -> Program:
    return program.rewrite(harden)


ferrule.register_pass("harden-swish", harden_swish, before="decompose", version=1)
