"""The names by which lowerings read their arguments, against the schema of every row that can reach them.

This reads the C source, so it also sees the branches that no other test takes. A name is a string literal that is
passed for a parameter of type `aten_name`, or that initialises a variable of that type.
"""

import collections
import dataclasses
import re

from keel import _keel
from programs import ROOT

OPS = ROOT / "src" / "aten" / "ops"
STRING = r'"(?:[^"\\\n]|\\.)*"'
FUNCTION = re.compile(r"^(static )?\w[\w *]*?\b(\w+)\(([^{};]*)\)(?:;| \{(.*\}$|\n(?s:.*?)^\}$))", re.MULTILINE)


@dataclasses.dataclass(eq=False)
class Function:
    file: str
    name: str
    parameters: list
    body: str


def read_functions():
    """By (file, name). The file is None for a function that other files can call."""
    functions = {}
    for path in [OPS.parent / "call.h", *sorted(OPS.glob("*.h")), *sorted(OPS.glob("*.c"))]:
        for is_static, name, parameters, body in FUNCTION.findall(path.read_text()):
            code = re.sub(rf"({STRING})|/\*.*?\*/", r"\1", body, flags=re.DOTALL)
            scope = path.name if is_static and path.suffix == ".c" else None
            functions[scope, name] = Function(path.name, name, parameters.split(","), code)
    return functions


FUNCTIONS = read_functions()


def find(file, name):
    return FUNCTIONS.get((file, name)) or FUNCTIONS.get((None, name))


def names_in(function):
    """Walks the body with a stack of the open brackets, each with its callee and the argument that it has come to."""
    stack, previous, is_declaration = [], "", False
    for token in re.findall(rf"{STRING}|'.'|\w+|\S", function.body):
        if token in "({[":
            stack.append([find(function.file, previous) if token == "(" else None, 0])
        elif token in ")}]" and stack:
            stack.pop()
        elif token == "," and stack:
            stack[-1][1] += 1
        elif token in ("aten_name", ";"):
            is_declaration = token == "aten_name"
        elif token[0] == '"':
            callee, position = stack[-1] if stack else (None, 0)
            if "aten_name " in "".join(callee.parameters[position : position + 1]) if callee else is_declaration:
                yield token[1:-1]
        previous = token


def reachable(function, found):
    if function and function not in found:
        found.add(function)
        for word in set(re.findall(r"\w+", re.sub(STRING, "", function.body))):
            reachable(find(function.file, word), found)
    return found


def rows_by_function():
    """Each row is its overloads' names, and its arguments' names in order."""
    tables, rows = collections.defaultdict(list), collections.defaultdict(list)
    for family, names, schema in _keel.operators():
        tables[f"{family}.c"].append((names, re.findall(r"[\w\])?] ([A-Za-z]\w*)(?=[=,]|$)", schema)))
    for file, table in tables.items():
        lowerings = re.findall(r"\blower_\w+", (OPS / file).read_text().partition("aten_row rows[]")[2])
        for row, lowering in zip(table, lowerings, strict=True):
            for function in reachable(FUNCTIONS[file, lowering], set()):
                rows[function].append(row)
    return rows


def find_mistakes(name, rows):
    choices = name.removesuffix("?").split("|")
    lacking = [overloads for overloads, arguments in rows if not set(choices) & set(arguments)]
    mistakes = [f"no row has '{choice}'" for choice in choices if not any(choice in row[1] for row in rows)]
    if not name.endswith("?"):
        return mistakes + [f"{overloads} lacks it" for overloads in lacking]
    return mistakes if lacking else [*mistakes, "every row has it, so it needs no question mark"]


def test_every_name_fits_the_rows_that_reach_it():
    uses = [(function, name, rows) for function, rows in rows_by_function().items() for name in names_in(function)]
    assert len(uses) > 1000, "the source was not understood"
    assert not [
        f'{function.file}, {function.name}, "{name}": {mistake}'
        for function, name, rows in uses
        for mistake in find_mistakes(name, rows)
    ]


def test_mistakes_are_found():
    rows = [("det", ["self"]), ("linalg_det", ["A", "out"])]
    assert find_mistakes("self|A", rows) == find_mistakes("out?", rows) == []
    assert find_mistakes("self", rows) == ["linalg_det lacks it"]
    assert find_mistakes("otu?", rows) == ["no row has 'otu'"]
    assert find_mistakes("self|A?", rows) == ["every row has it, so it needs no question mark"]
