"""Nested dicts, lists and tuples of arrays."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

from ._errors import InvalidError

Tree = Any
ROOT = "params"  # the name of an array that stands alone, as in C


def _children(tree: Tree) -> Iterable[tuple[Any, Tree]] | None:
    if isinstance(tree, Mapping):
        return tree.items()
    if isinstance(tree, list | tuple):
        return zip(getattr(tree, "_fields", range(len(tree))), tree, strict=True)
    return None


def flatten(tree: Tree) -> dict[str, Any]:
    """The leaves by their paths, such as "layers.0.weight"."""
    leaves: dict[str, Any] = {}

    def visit(node: Tree, prefix: str) -> None:
        if (children := _children(node)) is not None:
            for key, child in children:
                visit(child, f"{prefix}{key}.")
        elif (name := prefix[:-1] or ROOT) in leaves:
            raise InvalidError(f"two arrays have the name {name!r}")
        else:
            leaves[name] = node

    visit(tree, "")
    return leaves


def map_names(function: Callable[[str], Any], tree: Tree, prefix: str = "") -> Tree:
    """A tree of the same structure, with function(name) for each leaf that is not None."""
    if (children := _children(tree)) is None:
        return None if tree is None else function(prefix[:-1] or ROOT)
    mapped = {key: map_names(function, child, f"{prefix}{key}.") for key, child in children}
    if isinstance(tree, Mapping):
        return mapped
    return getattr(type(tree), "_make", type(tree))(mapped.values())


def leaf_at(tree: Tree, name: str, prefix: str = "") -> Any:
    """The leaf with this name, or None. Only the nodes on its path are searched."""
    if (children := _children(tree)) is None:
        return tree if (prefix[:-1] or ROOT) == name else None
    for key, child in children:
        path = f"{prefix}{key}."
        if f"{name}.".startswith(path) and (leaf := leaf_at(child, name, path)) is not None:
            return leaf
    return None
