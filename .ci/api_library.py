"""Prints all that the `muslin` crate exports, one fact a line, from a folder of rustdoc's JSON.

It follows re-exports into our other crates, which the usual tools do not. It fails if a signature
names a type that users cannot, and on any construct that it does not know how to print.
"""

import json
import sys
from collections.abc import Iterable, Iterator
from functools import cache
from pathlib import Path
from typing import Any

Json = Any
Place = tuple[str, ...]

STANDARD = {"std", "core", "alloc"}
# A new major version of one of these would break users.
PUBLIC_DEPENDENCIES = {"serde": "serde", "serde_core": "serde", "bitflags": "bitflags"}
UNNAMEABLE_TRAITS = {"Freeze", "UnsafeUnpin", "StructuralPartialEq", "TrivialClone", "PublicFlags"}

# The name under which users import each of our items, by the place of its definition.
exported: dict[Place, str] = {}


def listed(parts: Iterable[str], opening: str = "", closing: str = "") -> str:
    text = ", ".join(parts)
    return opening + text + closing if text else ""


def tagged(value: Json) -> tuple[str, Json]:
    return (value, None) if isinstance(value, str) else next(iter(value.items()))


def is_shown(item: Json) -> bool:
    return {"other": "#[doc(hidden)]"} not in item["attrs"]


class Crate:
    """One crate's items, and how to write the types in them."""

    def __init__(self, file: Path) -> None:
        whole = json.loads(file.read_text())
        self.items = {int(key): item for key, item in whole["index"].items()}
        self.places = {int(key): tuple(it["path"]) for key, it in whole["paths"].items()}
        self.root = self.items[whole["root"]]

    def item_at(self, place: Place) -> Json:
        return next(item for key, item in self.items.items() if self.places.get(key) == place)

    def shown(self, keys: Iterable[int]) -> list[Json]:
        return [self.items[key] for key in keys if is_shown(self.items[key])]

    def path(self, path: Json) -> str:
        place = self.places[path["id"]]
        if place in exported:
            name = exported[place]
        elif place[0] in STANDARD:
            name = f"std::{place[-1]}" if place[-1] in ("Error", "Result") else place[-1]
        elif place[0] in PUBLIC_DEPENDENCIES:
            name = f"{PUBLIC_DEPENDENCIES[place[0]]}::{place[-1]}"
        else:
            sys.exit(f"the public API names {'::'.join(place)}, which it does not export")
        return name + self.arguments(path["args"])

    def arguments(self, arguments: Json) -> str:
        match tagged(arguments or "none"):
            case "none", _:
                return ""
            case "parenthesized", call:
                return f"({listed(map(self.type, call['inputs']))}){self.returns(call['output'])}"
            case "angle_bracketed", it:
                given = [arg.get("lifetime") or self.type(arg["type"]) for arg in it["args"]]
                return listed([*given, *map(self.constraint, it["constraints"])], "<", ">")
        raise NotImplementedError(arguments)

    def constraint(self, constraint: Json) -> str:
        name, binding = constraint["name"], constraint["binding"]
        if "equality" in binding:
            return f"{name} = {self.type(binding['equality']['type'])}"
        return f"{name}: {self.bounds(binding['constraint'])}"

    def returns(self, output: Json) -> str:
        return f" -> {self.type(output)}" if output else ""

    def bounds(self, bounds: Json) -> str:
        return " + ".join(map(self.bound, bounds))

    def bound(self, bound: Json) -> str:
        match tagged(bound):
            case "trait_bound", it:
                return ("?" if it["modifier"] == "maybe" else "") + self.path(it["trait"])
            case "outlives", lifetime:
                return str(lifetime)
            case "use", captured:
                return f"use<{listed(tagged(each)[1] for each in captured)}>"
        raise NotImplementedError(bound)

    def type(self, type_: Json) -> str:
        match tagged(type_):
            case "generic" | "primitive", name:
                return str(name)
            case "resolved_path", path:
                return self.path(path)
            case "tuple", parts:
                return f"({listed(map(self.type, parts))})"
            case "slice", element:
                return f"[{self.type(element)}]"
            case "array", it:
                return f"[{self.type(it['type'])}; {it['len']}]"
            case "borrowed_ref", it:
                lifetime = f"{it['lifetime']} " if it["lifetime"] else ""
                return f"&{lifetime}{'mut ' * it['is_mutable']}{self.type(it['type'])}"
            case "impl_trait", bounds:
                return f"impl {self.bounds(bounds)}"
            case "dyn_trait", it:
                return "dyn " + " + ".join(self.path(each["trait"]) for each in it["traits"])
            case "qualified_path", it:
                return f"{self.type(it['self_type'])}::{it['name']}"
        raise NotImplementedError(type_)

    def parameters(self, generics: Json) -> str:
        parts = []
        for parameter in generics["params"]:
            kind, it = tagged(parameter["kind"])
            if kind == "lifetime":
                parts.append(parameter["name"])
            elif not it["is_synthetic"]:
                bounds = f": {self.bounds(it['bounds'])}" if it["bounds"] else ""
                default = f" = {self.type(it['default'])}" if it["default"] else ""
                parts.append(parameter["name"] + bounds + default)
        return listed(parts, "<", ">")

    def where(self, generics: Json) -> str:
        clauses = (each["bound_predicate"] for each in generics["where_predicates"])
        texts = (f"{self.type(it['type'])}: {self.bounds(it['bounds'])}" for it in clauses)
        return listed(texts, " where ")

    def function(self, name: str, it: Json) -> str:
        def argument(name: str, type_: Json) -> str:
            text = self.type(type_)
            return text.replace("Self", "self") if name == "self" else text

        words = [word for word in ("const", "async", "unsafe") if it["header"][f"is_{word}"]]
        inputs = listed(argument(*each) for each in it["sig"]["inputs"])
        head = " ".join([*words, "fn", name + self.parameters(it["generics"])])
        return f"{head}({inputs}){self.returns(it['sig']['output'])}{self.where(it['generics'])}"

    def facts(self, name: str, item: Json) -> Iterator[str]:
        """An item's own line, and then those of its parts."""
        growth = " #[non_exhaustive]" * ("non_exhaustive" in item["attrs"])
        match tagged(item["inner"]):
            case "function", it:
                yield self.function(name, it)
            case "assoc_const", it:
                yield f"const {name}: {self.type(it['type'])}"
            case "struct_field", type_:
                yield f"field {name}: {self.type(type_)}"
            case "type_alias", it:
                yield f"type {name}{self.parameters(it['generics'])} = {self.type(it['type'])}"
            case "macro", rules:
                yield f"macro {name}! {' '.join(rules.split()[2:])}"
            case "variant", it:
                value = f" = {it['discriminant']['value']}" if it["discriminant"] else ""
                yield from self.fields(f"variant {name}{value}{growth}", name, it["kind"])
            case "struct", it:
                head = f"struct {name}{self.parameters(it['generics'])}{growth}"
                yield from self.fields(head, name, it["kind"])
                yield from self.impls(name, it["impls"])
            case "enum", it:
                yield f"enum {name}{self.parameters(it['generics'])}{growth}"
                yield from self.parts(name, it["variants"])
                yield from self.impls(name, it["impls"])
            case "trait", it:
                yield from self.trait(name, it)
            case _:
                raise NotImplementedError(item)

    def parts(self, owner: str, keys: Iterable[int]) -> Iterator[str]:
        for item in self.shown(keys):
            yield from self.facts(f"{owner}::{item['name']}", item)

    def fields(self, head: str, name: str, shape: Json) -> Iterator[str]:
        kind, it = tagged(shape)
        keys = (it["fields"] if isinstance(it, dict) else it) or []
        has_private = None in keys if kind == "tuple" else it and it["has_stripped_fields"]
        yield head + " with private fields" * bool(has_private)
        yield from self.parts(name, (key for key in keys if key is not None))

    def trait(self, name: str, it: Json) -> Iterator[str]:
        bounds = f": {self.bounds(it['bounds'])}" if it["bounds"] else ""
        head = f"{'unsafe ' * it['is_unsafe']}trait {name}{self.parameters(it['generics'])}{bounds}"
        methods = sorted(self.shown(it["items"]), key=lambda item: item["name"])
        # A new required method breaks implementors, so it has to change a line, not only add one.
        required = sum(not item["inner"]["function"]["has_body"] for item in methods)
        yield f"{head}, {required} required methods{', dyn' * it['is_dyn_compatible']}"
        for item in methods:
            body = " { .. }" * item["inner"]["function"]["has_body"]
            yield self.function(f"{name}::{item['name']}", item["inner"]["function"]) + body

    def impls(self, name: str, keys: Iterable[int]) -> Iterator[str]:
        members, traits = [], set()
        for it in (item["inner"]["impl"] for item in self.shown(keys)):
            if it["trait"] is None:
                members += it["items"]
            elif not (it["blanket_impl"] or it["is_negative"]) and self.is_nameable(it["trait"]):
                trait, subject = self.path(it["trait"]), self.type(it["for"])
                items = (self.items[key] for key in it["items"])
                types = listed(
                    f"{item['name']} = {self.type(item['inner']['assoc_type']['type'])}"
                    for item in items
                    if "assoc_type" in item["inner"]
                )
                traits.add(f"impl {trait} for {subject}" + f" {{ {types} }}" * bool(types))
        yield from sorted(traits)
        yield from self.parts(name, sorted(members, key=lambda key: self.items[key]["name"]))

    def is_nameable(self, trait: Json) -> bool:
        return self.places[trait["id"]][-1] not in UNNAMEABLE_TRAITS


def main(folder: Path) -> None:
    @cache
    def crate(name: str) -> Crate:
        return Crate(folder / f"{name}.json")

    def export(module: Json, prefix: str) -> None:
        for item in root.shown(module["inner"]["module"]["items"]):
            match tagged(item["inner"]):
                case "module", _:
                    export(item, f"{prefix}{item['name']}::")
                case "use", it if it["is_glob"]:
                    sys.exit(
                        f"name what is exported from {it['source']}: a glob leaks hidden items"
                    )
                case "use", it:
                    exported[root.places[it["id"]]] = prefix + it["name"]
                case _:
                    exported[root.places[item["id"]]] = prefix + item["name"]

    root = crate("muslin")
    export(root.root, "")
    for place, name in sorted(exported.items(), key=lambda pair: pair[1]):
        home = crate(place[0])
        print("", *home.facts(name, home.item_at(place)), sep="\n")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
