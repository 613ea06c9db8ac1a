"""Decides who computes each node of a functional ATen graph.

Views and arithmetic on sizes are free: each side repeats those that it needs. So only whole new tensors come out of
Keel, and a result that is a view in eager PyTorch is the same view here.
"""

from collections.abc import Iterator
from enum import Enum, auto
from functools import cache
from typing import Any

import torch
from torch.fx import Graph, Node

from keel import _keel
from keel._compile import nodes
from keel._compile.nodes import is_item, leaves_of, tensors_of, value_of

_NUMBERS = (bool, int, float, torch.SymBool, torch.SymInt, torch.SymFloat)


class Role(Enum):
    FREE = auto()
    KEEL = auto()
    TORCH = auto()


# In the graph's order. Inputs and constants have no role.
Roles = dict[Node, Role]


@cache
def _sees_storage(name: str) -> bool:
    return _keel.has_operator(name) and bool(_keel.operator_flags(name) & _keel.SEES_STORAGE)


@cache
def _is_known(name: str) -> bool:
    """Whether Keel can run the operator here. A program sees only its inputs' elements, never the rest of a storage."""
    return _keel.has_operator(name) and not _sees_storage(name)


def _can_cross(value: Any) -> bool:
    return nodes.is_plain(value) if isinstance(value, torch.Tensor) else isinstance(value, _NUMBERS)


def _can_record(node: Node) -> bool:
    sources = [value_of(source) for source in node.all_input_nodes]
    if isinstance(value_of(node), list | tuple) and not all(map(is_item, node.users)):
        return False
    return (
        _is_known(nodes.operator_name(node))
        and (value_of(node) is not None or not node.users)
        and not nodes.has_tag(node, torch.Tag.inplace_view)
        and all(map(_can_cross, leaves_of(node) + sources))
    )


def computes_nothing(node: Node) -> bool:
    """Whether it is a view, or works only on sizes and other numbers."""
    if getattr(node.target, "is_view", False):
        return True
    if tensors_of(node):
        return False
    asks_for_size = getattr(node.target, "namespace", "aten") == "aten" and isinstance(value_of(node), _NUMBERS)
    reads_elements = nodes.has_tag(node, torch.Tag.data_dependent_output) or not asks_for_size
    return not (reads_elements and any(map(tensors_of, node.all_input_nodes)))


def _role(node: Node, roles: Roles) -> Role:
    if is_item(node):
        return roles.get(node.all_input_nodes[0], Role.TORCH)
    if not _can_record(node):
        return Role.TORCH
    if not computes_nothing(node) or value_of(node) is None:
        return Role.KEEL
    # A view could not be repeated after `set_` or `resize_` has changed its base.
    readers = (user for source in node.all_input_nodes if tensors_of(source) for user in source.users)
    return Role.TORCH if any(nodes.has_tag(user, torch.Tag.inplace_view) for user in readers) else Role.FREE


def tidy(graph: Graph) -> None:
    """Normalises the graph for grouping.

    Each result of an operator gets one `getitem`, straight after the operator. The readers of a `copy_` read its target
    instead.
    """
    first: dict[tuple[Any, ...], Node] = {}
    for node in list(graph.nodes):
        if is_item(node) and isinstance(node.args[0], Node) and isinstance(node.args[1], int):
            if first.setdefault(node.args, node) is node:
                node.args[0].append(node)
            else:
                node.replace_all_uses_with(first[node.args])
                graph.erase_node(node)
        elif node.target is torch.ops.aten.copy_.default:
            node.replace_all_uses_with(node.all_input_nodes[0])


def unwrap_checks(graph: Graph) -> None:
    """Takes checks out of their `with_effects` wrappers, so that Keel can run them.

    This is done only with fallback off, because PyTorch's own checks raise more specific exceptions.
    """
    for node in graph.find_nodes(op="call_function", target=torch.ops.higher_order.with_effects):
        token, check, *arguments = node.args
        if _is_known(str(check)) and not check._schema.returns:
            with graph.inserting_before(node):
                graph.call_function(check, tuple(arguments), node.kwargs)
            for item in list(node.users):
                item.replace_all_uses_with(token)
                graph.erase_node(item)
            graph.erase_node(node)


def seen_by_torch(node: Node, roles: Roles) -> Iterator[Node]:
    """Yields the node and each of its views, if that leaves the graph or is read by PyTorch."""
    if any(roles.get(user, Role.TORCH) is Role.TORCH for user in node.users):
        yield node
    for user in node.users:
        if roles.get(user) is Role.FREE and tensors_of(user):
            yield from seen_by_torch(user, roles)


def _absorb_view(base: Node, roles: Roles) -> None:
    """If PyTorch sees a result only through one whole view, such as a transposed gradient, Keel outputs that view."""
    seen = list(seen_by_torch(base, roles))
    if len(seen) != 1 or is_item(seen[0]):
        return
    view = seen[0]
    is_whole = nodes.dense_order(view) is not None and nodes.traced_bytes(view) == nodes.traced_bytes(base)
    if is_whole and all(roles.get(user) is not Role.TORCH for user in view.users):
        roles[view] = Role.KEEL


def _keep_storage(node: Node | None, roles: Roles) -> None:
    """Leaves to PyTorch the operators whose whole storage a later `as_strided` may read.

    `slice_scatter` and its like copy all of their first argument's storage, but Keel's results hold only their own
    elements.
    """
    while node is not None and node in roles:
        if roles[node] is Role.KEEL and not is_item(node):
            if not any(map(nodes.is_partial, tensors_of(node))):
                return
            roles.update(dict.fromkeys([node, *filter(is_item, node.users)], Role.TORCH))
        node = next(iter(node.all_input_nodes), None)


def assign(graph: Graph) -> Roles:
    roles: Roles = {}
    for node in graph.nodes:
        if node.op == "call_function":
            roles[node] = _role(node, roles)
            if _sees_storage(nodes.operator_name(node)):
                _keep_storage(node.all_input_nodes[0], roles)
    for node in [node for node, role in roles.items() if role is Role.KEEL]:
        if isinstance(value_of(node), torch.Tensor):
            _absorb_view(node, roles)
    return roles
