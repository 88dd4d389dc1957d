"""Compares the interface in out.py with the calls that a program traces by trace.h.

Usage: compare.py PROGRAM ENTRY

For each call, this prints the instructions that were predicted and those that ran, both without what has a named cost.
Then come the predicted instructions and accesses with the default named costs. Counters get their values from the trace.
"""

import bisect
import inspect
import json
import re
import subprocess
import sys
from collections import Counter
from itertools import pairwise
from pathlib import Path
from types import SimpleNamespace

from out import latency

NAMED = re.compile(r"callback_|_Zn[wa]m|_Zd[la]Pv|.*__rust_(de|re)?alloc")


def without_hash(symbol):
    return re.sub(r"17h[0-9a-f]{16}E", "E", symbol)


def read_functions(program):
    listed = subprocess.check_output(["nm", "--defined-only", "-nS", program], text=True)
    rows = [line.split() for line in listed.splitlines()]
    return [(int(row[0], 16), int(row[1], 16), without_hash(row[3])) for row in rows if len(row) == 4 and row[2] in "tTW"]


def function_at(ip):
    start, size, name = FUNCTIONS[bisect.bisect(FUNCTIONS, (ip + 1,)) - 1]
    return start if start <= ip < start + size and not NAMED.match(name) else None


def address_of(place):
    """None for a function that the analysis had no code for."""
    symbol, _, offset = without_hash(place).rpartition("+")
    starts = [start for start, _, name in FUNCTIONS if name == symbol]
    return starts[0] + int(offset, 16) if starts else None


def count_edges(steps):
    """How often the entry's call went from each instruction to each other, by the calls that were open."""
    steps = steps[[ip for ip, _ in steps].index(ENTRY) :]
    frames, edges = [(ENTRY, steps[0][1], ())], Counter()
    for (ip, sp), (to, new_sp) in pairwise(steps):
        function, _, calls = frames[-1]
        if function is not None:
            target = function_at(to)
            edges[calls, ip, to if target else None] += 1
            is_call = new_sp == sp - 8 and to == target
            if new_sp <= frames[-1][1] and (is_call or target != function):
                # A recursive call counts with the outermost one.
                again = [frame[2] for frame in frames if frame[0] == target]
                frames.append((target, new_sp, again[0] if again else (*calls, ip)))
        while frames and new_sp > frames[-1][1]:
            frames.pop()
        if not frames:
            return edges
    raise ValueError("the call did not return")


def value_of(counter, edges):
    if counter["at"] is None:
        return 0
    calls, at = tuple(map(address_of, counter["calls"])), address_of(counter["at"])
    own = {to: count for (open_calls, ip, to), count in edges.items() if (open_calls, ip) == (calls, at)}
    return own.get(address_of(counter["to"]), 0) if counter["to"] else sum(own.values())


def chain(**fields):
    """A linked list, from a list of values for each field."""
    node = None
    for values in reversed(list(zip(*fields.values()))):
        node = SimpleNamespace(next=node, **dict(zip(fields, values)))
    return node


FUNCTIONS = read_functions(sys.argv[1])
ENTRY = next(start for start, _, name in FUNCTIONS if re.fullmatch(sys.argv[2], name))
COUNTERS = json.loads(Path("out.json").read_text())["counters"]
FREE = {
    name: (lambda _: 0) if callable(parameter.default) else 0
    for name, parameter in inspect.signature(latency).parameters.items()
    if name.endswith(("_instructions", "_accesses"))
}

lines = subprocess.check_output([sys.argv[1], *sys.argv[3:]], text=True).splitlines()
for arguments, trace in zip(lines[::2], lines[1::2]):
    numbers = [int(word, 16) for word in trace.split()]
    edges = count_edges(list(zip(numbers[::2], numbers[1::2])))
    counts = {counter["name"]: value_of(counter, edges) for counter in COUNTERS}
    positional, keywords = eval(f"(lambda *a, **k: (a, k))({arguments})", {"S": SimpleNamespace, "chain": chain})
    keywords = {"overlap": False, **counts, **keywords}
    predicted = [latency(*positional, metric=metric, **keywords) for metric in ("instructions", "accesses")]
    print(latency(*positional, **FREE, **keywords), sum(edges.values()), *predicted, arguments[-300:], counts)
