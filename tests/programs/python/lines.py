"""Runs parts of the standard library under a tracer that keeps one object for each of its calls.
Writes the stacks that Python itself gives for them."""
import ast
import json
import sys
import textwrap
import tomllib

KEPT, STACKS = [None] * 3000, []


def trace(frame, event, argument):
    if event == "line" and len(STACKS) < len(KEPT):
        KEPT[len(STACKS)] = b"x" * (10000 + len(STACKS))  # @keep
        stack = []
        while frame:
            stack.insert(0, f"{frame.f_code.co_qualname} ({frame.f_code.co_filename}:{frame.f_lineno})")
            frame = frame.f_back
        STACKS.append(stack)
    return trace


sys.settrace(trace)
tomllib.loads("[a]\nb = [1, 2.5, 'c']\nd = 1979-05-27T07:32:00Z\n")
textwrap.fill("some words " * 9, 20)
json.dumps({"a": [1, {"b": None}]}, indent=1)
ast.unparse(ast.parse("def f(a, *b):\n  return [x async for x in a if x]"))
sys.settrace(None)
with open(sys.argv[1], "w") as out:
    json.dump(STACKS, out)
