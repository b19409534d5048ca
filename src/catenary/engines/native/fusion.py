"""Decides which nodes of a graph share a loop nest, and so which values reach memory."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass, field

from catenary.engines.work import WEIGHTS
from catenary.graph.primitives import ENTRYWISE, TOTALS, Graph, Shape

POINTWISE = frozenset({*ENTRYWISE, "random", "take"})
REDUCTIONS = frozenset({"sum", "max", "contract", "total", "total_contract"})

# A reduction's last step is repeated for every accumulator, so only light work may join it.
_LIGHT = 8
_MOST_NODES = 100  # in one nest, since the time to compile a function grows faster than it does


@dataclass(eq=False)
class Group:
    """Nodes, by position, that are computed in one nest: a reduction's term, it, and a body."""

    body: list[int] = field(default_factory=list)
    head: int | None = None
    term: list[int] = field(default_factory=list)

    @property
    def members(self) -> list[int]:
        """Those whose values are at hand in the body."""
        return self.body if self.head is None else [self.head, *self.body]


class Fusion:
    """Groups for the pointwise nodes and reductions of `graph`. The other nodes move data."""

    def __init__(self, graph: Graph) -> None:
        self.nodes = graph.nodes
        self.source = list(range(len(self.nodes)))  # looks through added or dropped axes of 1
        for position, node in enumerate(self.nodes):
            if node.op == "reshape" and self.domain(position) == self.domain(node.args[0]):
                self.source[position] = self.source[node.args[0]]
        # Who reads each node point by point. None stands for a reader that needs it in memory.
        self._readers: defaultdict[int, set[int | None]] = defaultdict(set)
        for position in graph.outputs:
            self._readers[self.source[position]].add(None)
        for position in range(len(self.nodes)):
            for operand, direct in self.operands(position):
                self._readers[self.source[operand]].add(position if direct else None)
        self.ending_at = self._group()

    def domain(self, position: int) -> tuple[bool, Shape]:
        node = self.nodes[position]
        return node.varying, tuple(n for n in node.shape if n != 1)

    def operands(self, position: int) -> list[tuple[int, bool]]:
        """Each operand that is read, and whether it is read once, at the reader's own point."""
        node = self.nodes[position]
        if self.source[position] != position or node.op == "random":
            return []
        if node.op in ("sum", "max"):
            return [(node.args[0], True)]
        if node.op == "total":
            return [(node.args[0], self.nodes[node.args[0]].varying)]
        same = [node.op in ENTRYWISE and self.domain(x) == self.domain(position) for x in node.args]
        return list(zip(node.args, same, strict=True))

    def is_read_outside(self, position: int, members: set[int]) -> bool:
        return not self._readers[position] <= members

    def _group(self) -> dict[int, Group]:
        """Compute each value where it is read, if that is one place. Keyed by their last node."""
        groups: dict[int, Group] = {}
        home: dict[int | None, tuple[Group, bool]] = {}  # and whether in the group's term
        for position in reversed(range(len(self.nodes))):
            op = self.nodes[position].op
            if op in REDUCTIONS:
                groups[position] = Group(head=position)
                home[position] = groups[position], True
            elif op in POINTWISE:
                homes = {home.get(reader) for reader in self._readers[position]}
                only = homes.pop() if len(homes) == 1 else None
                if only and len(only[0].term) + len(only[0].body) >= _MOST_NODES:
                    only = None
                group, in_term = home[position] = only or (
                    groups.setdefault(position, Group()),
                    False,
                )
                (group.term if in_term else group.body).append(position)
        for position, group in list(groups.items()):
            group.term.reverse()
            group.body.reverse()
            homes = {home.get(reader) for reader in self._readers[position]}
            if group.head is not None and len(homes) == 1 and (only := homes.pop()):
                reader, in_term = only
                if not in_term and reader.head is None and self._may_finish(group, reader.body):
                    reader.head, reader.term = group.head, group.term
                    del groups[position]
        return groups

    def _may_finish(self, group: Group, body: list[int]) -> bool:
        """Whether `body` may run as the last step of the group's reduction."""
        assert group.head is not None
        light = sum(WEIGHTS[self.nodes[position].op] for position in body) <= _LIGHT
        return light and self.nodes[group.head].op not in TOTALS

    def may_append(self, group: Group, following: Group, members: set[int]) -> bool:
        """Whether `following` can run in the nest of `group`, whose `members` are given."""
        if following.head is not None or len(members) + len(following.body) > _MOST_NODES:
            return False
        if self.domain(group.members[-1]) != self.domain(following.body[-1]):
            return False
        if group.head is not None and not self._may_finish(group, group.body + following.body):
            return False
        return all(
            direct or self.source[operand] not in members
            for position in following.body
            for operand, direct in self.operands(position)
        )
