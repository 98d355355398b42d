"""Walking a graph, and making a changed copy of it."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from typing import TypeAlias

from tensorwright._compiler.graph.nodes import Node, Number

Outputs: TypeAlias = Mapping[str | int, Node]
"""A graph's roots: its results by name, and its checks by number."""


def ordered(roots: Iterable[Node], stop: Callable[[Node], bool] | None = None) -> list[Node]:
    """The roots and all that they read, operands first. It does not look behind a `stop`."""
    done: dict[Node, None] = {}
    stack: list[tuple[Node | None, Iterator[Node]]] = [(None, iter(roots))]
    while stack:
        node, pending = stack[-1]
        if (operand := next((x for x in pending if x not in done), None)) is not None:
            stack.append((operand, iter(() if stop and stop(operand) else operand.operands)))
        else:
            stack.pop()
            if node is not None:
                done[node] = None
    return list(done)


def users_of(nodes: Iterable[Node]) -> dict[Node, list[Node]]:
    users: dict[Node, list[Node]] = defaultdict(list)
    for node in nodes:
        for operand in dict.fromkeys(node.operands):
            users[operand].append(node)
    return users


def sole_readers(outputs: Outputs) -> dict[Node, Node]:
    """The reader of each node that has just one, and is no output."""
    users, roots = users_of(ordered(outputs.values())), set(outputs.values())
    return {x: found[0] for x, found in users.items() if len(found) == 1 and x not in roots}


def with_operands(node: Node, operands: tuple[Node, ...]) -> Node:
    return node if operands == node.operands else replace(node, operands=operands)


def rebuild(outputs: Outputs, make: Callable[[Node, Node], Node]) -> Outputs:
    """Replace each node by `make(node, the same on its new operands)`. Equal nodes become one."""
    new: dict[Node, Node] = {}
    seen: dict[object, Node] = {}
    for node in ordered(outputs.values()):
        made = make(node, with_operands(node, tuple([new[x] for x in node.operands])))
        # By its text, since 0.0 == -0.0.
        attributes = repr(made.value) if isinstance(made, Number) else made.attributes
        key = type(made), made.operands, made.shape, made.dtype, attributes
        new[node] = seen.setdefault(key, made)
    return {name: new[node] for name, node in outputs.items()}


def rewrite(outputs: Outputs, rule: Callable[[Node], Node | None]) -> Outputs:
    """Replace each node for which `rule` gives another. It sees operands that are already new."""

    return rebuild(outputs, lambda _, node: rule(node) or node)
