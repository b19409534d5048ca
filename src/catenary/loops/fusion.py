"""Decides which nodes of a graph share a loop nest, and so which values reach memory."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import TypeAlias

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


Home: TypeAlias = tuple[Group, bool]  # where a node is computed, and whether in the group's term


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
        self._users: defaultdict[int, set[int]] = defaultdict(set)  # who reads it in any way
        self._outputs = {self.source[position] for position in graph.outputs}
        for position in self._outputs:
            self._readers[position].add(None)
        for position in range(len(self.nodes)):
            for operand, direct in self.operands(position):
                self._readers[self.source[operand]].add(position if direct else None)
                self._users[self.source[operand]].add(position)
        # A cost's terms share much with their derivatives, so one nest should compute both.
        # Their sum must then come `late`, after the other work, unless nothing is shared after all.
        self.late = self._closing_sums()
        self.ending_at = self._group()
        if self.late and not self._joined_a_term():
            self.late = set()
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

    def only_user(self, position: int) -> int | None:
        """The one node that reads a value which a nest computes, if there is just one."""
        users, op = self._users[position], self.nodes[position].op
        computed = op in POINTWISE | REDUCTIONS and op not in TOTALS
        alone = computed and len(users) == 1 and position not in self._outputs
        return next(iter(users)) if alone else None

    def turn(self, position: int) -> tuple[bool, int]:
        """Sorts the nodes into the order in which they are computed."""
        return position in self.late, position

    def _closing_sums(self) -> set[int]:
        """The sums that lead only to single numbers, and all that follows from them."""
        wide, late = set[int](), set[int]()
        for position, node in reversed(list(enumerate(self.nodes))):
            if position in wide or node.size > 1:
                wide.update(node.args, [position])
        for position, node in enumerate(self.nodes):
            is_closing = node.op == "sum" and node.varying and position not in wide
            if is_closing or not late.isdisjoint(node.args):
                late.add(position)
        return late

    def _joined_a_term(self) -> bool:
        terms = {self.source[self.nodes[x].args[0]] for x in self.late if self.nodes[x].op == "sum"}
        return any(not terms.isdisjoint(group.body[:-1]) for group in self.ending_at.values())

    def _joined(self, homes: set[Home | None], groups: dict[int, Group]) -> Group | None:
        """One group in place of these, if each can wait for the last."""
        bodies = [home[0] for home in homes if home and not home[1]]
        if len(bodies) < len(homes) or sum(len(x.body) for x in bodies) >= _MOST_NODES:
            return None
        *earlier, last = sorted(bodies, key=lambda group: self.turn(group.body[0]))
        members = {position for group in bodies for position in group.body}
        waiting = {x for group in earlier for member in group.body for x in self._users[member]}
        if any(self.turn(x) < self.turn(last.body[0]) for x in waiting - members):
            return None
        if not self._reads_in_place(members, members):
            return None
        for group in earlier:
            del groups[group.body[0]]
        last.body = sorted(members, key=self.turn, reverse=True)
        return last

    def _group(self) -> dict[int, Group]:
        """Compute each value where it is read, if that is one place. Keyed by their last node."""
        groups: dict[int, Group] = {}
        home: dict[int | None, Home] = {}
        for position in reversed(range(len(self.nodes))):
            op = self.nodes[position].op
            if op in REDUCTIONS:
                groups[position] = Group(head=position)
                if position not in self.late or op != "sum":
                    home[position] = groups[position], True
            elif op in POINTWISE:
                homes = {home.get(reader) for reader in self._readers[position]}
                # Shared values stay apart: some come before the tiles, and some after.
                may_join = len(homes) > 1 and self.late and self.nodes[position].varying
                if may_join and (joined := self._joined(homes, groups)):
                    home.update(dict.fromkeys(joined.body, (joined, False)))
                    homes = {(joined, False)}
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
        light = sum(self.nodes[position].primitive.cost for position in body) <= _LIGHT
        return light and self.nodes[group.head].op not in TOTALS

    def may_append(self, group: Group, following: Group, members: set[int]) -> bool:
        """Whether `following` can run in the nest of `group`, whose `members` are given."""
        if following.head is not None or len(members) + len(following.body) > _MOST_NODES:
            return False
        if self.domain(group.members[-1]) != self.domain(following.body[-1]):
            return False
        if group.head is not None and not self._may_finish(group, group.body + following.body):
            return False
        return self._reads_in_place(following.body, members)

    def _reads_in_place(self, body: Iterable[int], members: set[int]) -> bool:
        """Whether `body` reads the `members` only at its own point."""
        return all(
            direct or self.source[operand] not in members
            for position in body
            for operand, direct in self.operands(position)
        )
