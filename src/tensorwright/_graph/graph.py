"""`Graph`, and the rule for which graph a new op joins."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, Literal, Self

from tensorwright._base.errors import ClosedError, InputError, suggestion
from tensorwright._base.forks import ForkSafeLock
from tensorwright._graph.scopes import NameScope, current_name_scope

if TYPE_CHECKING:
    from tensorwright._graph.op import Op
    from tensorwright._graph.output import Output

_open_graphs: ContextVar[tuple[Graph, ...]] = ContextVar("open_graphs", default=())
_changing = ForkSafeLock()


class NamePool:
    """Gives out each name once: a repeat gets `_1`, `_2`, ..."""

    def __init__(self, taken: Iterable[str] = ()) -> None:
        self._repeats = dict.fromkeys(taken, 0)

    def claim(self, name: str) -> str:
        """`name`, or the next one like it that is free."""
        unique, repeats = name, self._repeats
        while unique in repeats:
            repeats[name] += 1
            unique = f"{name}_{repeats[name]}"
        repeats[unique] = 0
        return unique


class Graph:
    """A growing list of ops. Inside `with graph:`, new ops join it.

    >>> import tensorwright as tw
    >>> with Graph() as graph:
    ...     y = -tw.placeholder(tw.Float32, ["n"], "x")
    >>> [op.name for op in graph.ops], graph.output("Negative:0") is y
    (['x', 'Negative'], True)
    """

    def __init__(self) -> None:
        self._ops: dict[str, Op] = {}
        self._names = NamePool()
        self._dim_names: set[str] = set()
        self._updates: dict[Any, Any] = {}  # Each variable's `Update`.
        self._frozen = False
        # A loose graph is made for an op that had none to join, and merges with those it meets.
        # A body belongs to a cond or a while_loop.
        self._role: Literal["own", "loose", "body"] = "own"

    def __enter__(self) -> Self:
        _open_graphs.set((*_open_graphs.get(), self))
        return self

    def __exit__(self, *error: object) -> None:
        _open_graphs.set(_open_graphs.get()[:-1])

    @property
    def ops(self) -> tuple[Op, ...]:
        """The ops, in the order that they were built."""
        with _changing:
            return tuple(sorted(self._ops.values(), key=lambda op: op._serial))

    def find_op(self, name: str) -> Op | None:
        """The op called `name`, or `None`."""
        return self._ops.get(name)

    def op(self, name: str) -> Op:
        """The op called `name`. Raises `InputError` if there is none."""
        if name not in self._ops:
            hint = " Only an output's name ends in :index." if ":" in str(name) else ""
            hint = hint or suggestion(name, list(self._ops))
            raise InputError(f"The graph has no op called {name!r}.{hint}")
        return self._ops[name]

    def output(self, name: str) -> Output[Any]:
        """The output called `name`, which has the form `op:index`."""
        op_name, _, index = name.rpartition(":")
        if not op_name or not index.isdecimal():
            raise InputError(f"An output's name is op:index, such as '{name}:0'; got {name!r}.")
        outputs = self.op(op_name).outputs
        if int(index) >= len(outputs):
            raise InputError(f"There is no {name!r}: that op has {len(outputs)} output(s).")
        return outputs[int(index)]

    @property
    def is_frozen(self) -> bool:
        """Whether new ops are refused."""
        return self._frozen

    def freeze(self) -> None:
        """Refuse new ops from now on, with `ClosedError`."""
        self._frozen = True

    def unfreeze(self) -> None:
        """Accept new ops again."""
        self._frozen = False

    def __repr__(self) -> str:
        return f"<Graph of {len(self._ops)} ops{', frozen' if self._frozen else ''}>"

    def _add(self, op: Op, name: str) -> None:
        with _changing:
            self._check_unfrozen()
            scope = current_name_scope.get()
            op._name = self._names.claim(self._prefix(scope) + name if scope else name)
            self._ops[op._name] = op

    def _check_unfrozen(self) -> None:
        if self._frozen:
            raise ClosedError("The graph is frozen, so it takes no new ops. Call unfreeze() first.")

    def _prefix(self, scope: NameScope | None) -> str:
        if scope is None:
            return ""
        if scope.name.endswith("/"):
            return scope.name
        if self not in scope.prefixes:
            scope.prefixes[self] = self._names.claim(self._prefix(scope.parent) + scope.name) + "/"
        return scope.prefixes[self]

    def _absorb(self, other: Graph) -> None:
        with _changing:
            self._check_unfrozen()
            other._check_unfrozen()
            for op in other._ops.values():
                op._graph, op._name = self, self._names.claim(op._name)
                self._ops[op._name] = op
            self._dim_names |= other._dim_names
            other._ops = {}


def new_graph(role: Literal["loose", "body"]) -> Graph:
    """A graph that the user did not ask for."""
    graph = Graph()
    graph._role = role
    return graph


def open_graph() -> Graph | None:
    """The innermost graph that is open."""
    return next(reversed(_open_graphs.get()), None)


def outermost(graph: Graph) -> Graph:
    """The graph that holds the dimension names for `graph`, which may be an open body."""
    return next((g for g in reversed(_open_graphs.get()) if g._role != "body"), graph)


def graph_for(operands: Sequence[Output[Any]]) -> Graph:
    """The graph that an op with these operands joins."""
    opened = _open_graphs.get()
    target = opened[-1] if opened else None
    for operand in operands:
        op = operand._op
        source = op._graph
        if source is target or op._is_constant or source in opened:
            continue
        if source._role == "body":
            raise ClosedError(
                f"{operand.name} was built inside a cond or a while_loop, and does not exist "
                "outside it. Return it from that function instead."
            )
        if target is None:
            target = source
        elif opened and (source._role == "loose" or target._role == "body"):
            continue  # Captured. The op that holds a body checks what the body captured.
        elif "loose" in (source._role, target._role) and not opened:
            target = _merged(source, target)
        else:
            raise InputError(
                f"{operand.name} belongs to another graph. Only constants can be used in any "
                "graph; build the rest in one, or make a Model of one part and call it."
            )
    if target is None and operands and operands[0]._op._graph._role != "body":
        return operands[0]._op._graph
    return target or new_graph("loose")


def _merged(one: Graph, other: Graph) -> Graph:
    lesser, greater = sorted((one, other), key=lambda g: (g._role != "loose", len(g._ops)))
    greater._absorb(lesser)
    return greater
