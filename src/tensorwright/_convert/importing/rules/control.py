"""Branches and loops."""

from tensorwright._convert.importing.node import Node, Unsupported, Value, rule
from tensorwright._convert.importing.operands import integer, scalar
from tensorwright._ops.arguments import as_output
from tensorwright._ops.control import cond, while_loop


@rule("If")
def branch(node: Node, predicate: Value) -> Value:
    node.ignore("then_branch", "else_branch")
    if (known := predicate._spec.value) is not None:
        return node.body("then_branch" if known.item() else "else_branch", certain=True)
    return cond(
        scalar(predicate), lambda: node.body("then_branch"), lambda: node.body("else_branch")
    )


@rule("Loop")
def loop(node: Node, limit: Value = None, proceed: Value = None, *initial: Value) -> Value:
    if node.output_count != len(initial):
        raise Unsupported("it collects a result from each round")

    def goes_on(state: list[Value]) -> Value:
        wanted = as_output(True) if proceed is None else state[1]
        return wanted if limit is None else wanted & (state[0] < scalar(limit))

    def advance(state: list[Value]) -> list[Value]:
        again, *results = node.body("body", *state)
        return [state[0] + 1, scalar(again), *results]

    first = as_output(True) if proceed is None else scalar(proceed)
    return while_loop(goes_on, advance, [integer(0), first, *initial])[2:]
