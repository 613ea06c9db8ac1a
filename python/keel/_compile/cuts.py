"""Where to cut a backward, so that saved tensors are freed as it goes.

A program holds all its inputs until it ends. In one piece, a backward would hold every saved activation beside every
gradient, which eager PyTorch never does.
"""

from itertools import accumulate

from torch.fx import Node

from keel._compile import nodes
from keel._compile.roles import Role, Roles

# A cut adds a call and prevents fusion across it, so each cut has to free a fair share of the saved bytes.
MOST_PIECES = 12
LEAST_FREED_BYTES = 4 << 20


def _last_reads(roles: Roles, positions: dict[Node, int]) -> dict[Node, int]:
    """Maps each value to the position of the last operator that reads it or a view of it."""
    last: dict[Node, int] = {}
    for node in reversed(roles):
        position = last.get(node, -1) if roles[node] is Role.FREE else positions[node]
        for source in node.all_input_nodes:
            last[source] = max(last.get(source, -1), position)
    return last


def choose(roles: Roles, saved: list[Node]) -> set[Node]:
    """Returns the nodes before which to cut."""
    work = [node for node, role in roles.items() if role is not Role.FREE]
    positions = {node: position for position, node in enumerate(work)}
    last = _last_reads(roles, positions)

    # For a cut before each position, count the saved bytes that are dead by then, and the bytes that cross the cut.
    dying, changes = [0] * (len(work) + 1), [0] * (len(work) + 1)
    for node in saved:
        dying[last.get(node, -1) + 1] += nodes.traced_bytes(node)
    for node, position in positions.items():
        if last.get(node, -1) > position:
            changes[position + 1] += nodes.traced_bytes(node)
            changes[last[node] + 1] -= nodes.traced_bytes(node)
    freed, crossing = list(accumulate(dying)), list(accumulate(changes))

    share = max(freed[-1] // MOST_PIECES, LEAST_FREED_BYTES)
    cuts: set[Node] = set()
    previous = 0
    while True:
        later = range(previous + 1, len(work))
        due = [i for i in later if freed[i] >= freed[previous] + share and not nodes.is_item(work[i])]
        if not due:
            return cuts
        previous = min((i for i in due if freed[i] <= freed[due[0]] + share), key=crossing.__getitem__)
        cuts.add(work[previous])
