#!/usr/bin/env python3
"""Fails on circles of imports between folders, or of more than three files.

A file depends on the file that defines each item it names, found through any re-exports, and on
the file that defines each method it calls on a type whose `impl` blocks are spread over several
files. A re-export alone is no dependency. Cargo already forbids circles between crates.

Arguments are path prefixes: only circles that touch them are shown.
"""

from __future__ import annotations

import re
import sys
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

MOST_FILES = 3
ROOTS = ["src/lib.rs", "src/main.rs", "tests/*/main.rs"]
ITEMS = {"struct", "enum", "union", "trait", "type", "fn", "const", "static", "macro_rules!"}
TOKEN = re.compile(
    r"""//[^\n]* | /\*.*?\*/ | [bc]?r(\#*)".*?"\1 | "(?:\\.|[^"\\])*" | '(?:\\.[^']*|[^'\\])'
    | (?P<code>macro_rules! | \w+ | :: | -> | \.\. | \S)""",
    re.DOTALL | re.VERBOSE,
)

Names = tuple[str, ...]
# For each file or folder, what it depends on, with one name that shows why.
Graph = dict[Path, dict[Path, str]]


@dataclass(eq=False)
class Module:
    file: Path
    parent: Module | None
    children: dict[str, Module] = field(default_factory=dict)
    items: set[str] = field(default_factory=set)
    imports: dict[str, Names] = field(default_factory=dict)
    globs: list[Names] = field(default_factory=list)
    paths: set[Names] = field(default_factory=set)
    # Pairs of a type and a method. The type of a receiver other than `self` is unknown: ().
    methods: set[tuple[Names, str]] = field(default_factory=set)
    calls: set[tuple[Names, str]] = field(default_factory=set)

    def walk(self) -> Iterator[Module]:
        yield self
        for child in self.children.values():
            yield from child.walk()


Item = tuple[Module, str]


def closing(tokens: list[str], start: int, pair: str = "{}") -> int:
    depth = 0
    for at in range(start, len(tokens)):
        depth += (tokens[at] == pair[0]) - (tokens[at] == pair[1])
        if depth == 0:
            return at
    raise ValueError(f"unbalanced {pair} at {' '.join(tokens[start : start + 10])}")


def path_at(tokens: list[str], at: int) -> Names:
    end = at + 1
    while tokens[end : end + 1] == ["::"] and tokens[end + 1].isidentifier():
        end += 2
    return tuple(tokens[at:end:2])


def use_tree(tokens: list[str]) -> Iterator[tuple[str, Names]]:
    """Each name that a `use` binds, with its path."""
    prefixes: list[Names] = [()]
    path: Names = ()
    alias = None
    for before, token in zip(["", *tokens], [*tokens, ","], strict=True):
        if token == "{":
            prefixes.append(prefixes[-1] + path)
            path = ()
        elif token in ",}":
            if path:
                whole = prefixes[-1] + (path if path != ("self",) else ())
                yield alias or whole[-1], whole
            if token == "}":
                prefixes.pop()
            path, alias = (), None
        elif before == "as":
            alias = token
        elif token not in ("::", "as"):
            path += (token,)


def impl_type(header: list[str]) -> Names:
    """The type in `<T> Trait for Type<T>`."""
    at = closing(header, 0, "<>") + 1 if header[0] == "<" else 0
    return path_at(header, header.index("for") + 1 if "for" in header else at)


def parse(module: Module, tokens: list[str], folder: Path) -> None:
    at = depth = 0
    own_type: Names = ()
    is_inherent = False
    while at < len(tokens) - 1:
        before, token, after = tokens[at - 1] if at else ";", tokens[at], tokens[at + 1]
        if token == "mod" and tokens[at + 2] == "{":
            end = closing(tokens, at + 2)
            module.children[after] = Module(module.file, module)
            parse(module.children[after], tokens[at + 3 : end + 1], folder / after)
            at = end
        elif token == "mod":
            for file in (folder / f"{after}.rs", folder / after / "mod.rs"):
                if file.exists():
                    module.children[after] = load(file, module, folder / after)
            at += 1
        elif token == "use" and after != "<":
            end = tokens.index(";", at)
            for name, path in use_tree(tokens[at + 1 : end]):
                if name == "*":
                    module.globs.append(path[:-1])
                    continue
                module.imports[name] = path
                # A trait can be used without being named again.
                if before not in ("pub", ")"):
                    module.paths.add(path)
            at = end
        elif token in "{}":
            depth += 1 if token == "{" else -1
            own_type = own_type if depth else ()
        elif token == "impl" and depth == 0 and before in (";", "}", "]", "unsafe"):
            header = tokens[at + 1 : tokens.index("{", at)]
            own_type, is_inherent = impl_type(header), "for" not in header
        elif before == "fn" and own_type:
            if is_inherent:
                module.methods.add((own_type, token))
        elif before in ITEMS and depth == 0 and tokens[at - 2] not in ("'", "*"):
            module.items.add(token)
        elif before == ".":
            if after in ("(", "::"):
                module.calls.add((own_type if tokens[at - 2] == "self" else (), token))
        elif token.isidentifier() and before != "::" and after != ":":
            path = path_at(tokens, at)
            # A lone name in lower case is a variable, unless it is called.
            if len(path) > 1 or not token.islower() or after in "(!":
                module.paths.add(path)
            if len(path) > 1:
                module.calls.add((own_type if token == "Self" else path[:-1], path[-1]))
        at += 1


def load(file: Path, parent: Module | None, folder: Path) -> Module:
    module = Module(file, parent)
    tokens = [found["code"] for found in TOKEN.finditer(file.read_text()) if found["code"]]
    parse(module, tokens, folder)
    return module


def lookup(module: Module, name: str, seen: frozenset[Item]) -> Module | Item | None:
    if (module, name) in seen:
        return None
    seen |= {(module, name)}
    if name == "self" or (name == "crate" and not module.parent):
        return module
    if name in ("super", "crate") and module.parent:
        return lookup(module.parent, "self" if name == "super" else name, seen)
    if name in module.children:
        return module.children[name]
    if name in module.items:
        return module, name
    if name in module.imports:
        return resolve(module, module.imports[name], seen)
    for glob in module.globs:
        source = resolve(module, glob, seen) if glob[0] != name else None
        if isinstance(source, Module) and (found := lookup(source, name, seen)):
            return found
    return None


def resolve(module: Module, path: Names, seen: frozenset[Item]) -> Module | Item | None:
    """What `path` names, or None if that is outside the crate."""
    found = lookup(module, path[0], seen)
    for name in path[1:]:
        if not isinstance(found, Module):
            break
        owner, found = found, lookup(found, name, seen)
        # An item that a macro defines is invisible to `parse`.
        if not found and name not in owner.imports and not owner.globs:
            return owner, name
    return found


def dependencies(root: Module) -> Graph:
    def item(module: Module, path: Names) -> Item | None:
        found = resolve(module, path, frozenset()) if path else None
        return found if isinstance(found, tuple) else None

    methods: dict[str, list[tuple[Item | None, Path]]] = defaultdict(list)
    for module in root.walk():
        for owner, name in module.methods:
            methods[name].append((item(module, owner), module.file))
    graph: Graph = defaultdict(dict)
    for module in root.walk():
        named = {found for path in module.paths if (found := item(module, path))}
        edges = [(source.file, name) for source, name in named]
        for receiver, name in module.calls:
            # With an unknown receiver, trust only a unique method of a type that the file names.
            guesses = named if len(methods[name]) == 1 else set()
            types = {item(module, receiver)} - {None} if receiver else guesses
            edges += [(file, f"{name}()") for owner, file in methods[name] if owner in types]
        for file, name in sorted(edges):
            if file != module.file:
                graph[module.file].setdefault(file, name)
    return graph


def circles(graph: Graph) -> set[frozenset[Path]]:
    """The strongly connected components of more than one node."""
    reach = {node: set(targets) for node, targets in graph.items()}
    for through in reach:
        for targets in reach.values():
            if through in targets:
                targets |= reach[through]
    groups = (frozenset(b for b in reach[a] if a in reach.get(b, ())) for a in reach)
    return {group for group in groups if len(group) > 1}


def between_siblings(graph: Graph) -> Graph:
    """Moves each dependency up to the two entries of the nearest folder that holds both files."""

    def parts(file: Path) -> Names:
        # `a.rs` belongs to the folder `a/`.
        return (file.with_suffix("") / "mod.rs" if file.with_suffix("").is_dir() else file).parts

    siblings: Graph = defaultdict(dict)
    for source, targets in graph.items():
        for target, name in targets.items():
            a, b = parts(source), parts(target)
            depth = next(at + 1 for at in range(len(a)) if a[at] != b[at])
            siblings[Path(*a[:depth])].setdefault(Path(*b[:depth]), f"{name}, in {source.name}")
    return siblings


def faults(files: Graph) -> Iterator[tuple[frozenset[Path], Graph]]:
    for circle in circles(files):
        if len(circle) > MOST_FILES:
            yield circle, files
    siblings = between_siblings(files)
    for circle in circles(siblings):
        if any(path.is_dir() for path in circle):
            yield circle, siblings


def main(prefixes: list[str]) -> int:
    crates = [
        path.parent for depth in range(3) for path in Path().glob("*/" * depth + "Cargo.toml")
    ]
    roots = sorted(root for crate in crates for name in ROOTS for root in crate.glob(name))
    if not roots:
        sys.exit("circles: no crate found; run it from the top of the repository")
    count = 0
    for root in roots:
        found = faults(dependencies(load(root, None, root.parent)))
        for circle, graph in sorted(found, key=lambda fault: sorted(fault[0])):
            if prefixes and not any(str(path).startswith(tuple(prefixes)) for path in circle):
                continue
            count += 1
            print(f"a circle of {len(circle)}:")
            for path in sorted(circle):
                uses = (f"{to.name} ({why})" for to, why in graph[path].items() if to in circle)
                print(f"  {path} uses {', '.join(uses)}")
    print(f"circles: {count} in {len(roots)} crates")
    return 1 if count else 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
