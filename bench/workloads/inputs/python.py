"""Objects and methods, dictionaries, generators, regular expressions and the standard library's own Python."""
import collections
import difflib
import heapq
import re
import textwrap
import tokenize


class Number:
    def __init__(self, value):
        self.value = value

    def evaluate(self, names):
        return self.value


class Name(Number):
    def evaluate(self, names):
        return names[self.value]


class Operation:
    def __init__(self, sign, left, right):
        self.sign, self.left, self.right = sign, left, right

    def evaluate(self, names):
        left, right = self.left.evaluate(names), self.right.evaluate(names)
        return (left + right if self.sign == "+" else left * right) % 1000003


def numbers(state):
    while True:
        state = (state * 1103515245 + 12345) % 2**31
        yield state >> 8


def grow(random, depth):
    if depth == 0:
        return Name("xyz"[next(random) % 3]) if next(random) % 2 else Number(next(random) % 100)
    return Operation("+*"[next(random) % 2], grow(random, depth - 1), grow(random, depth // 2))


def shortest_paths(edges):
    distances, queue = {}, [(0, 0)]
    while queue:
        distance, node = heapq.heappop(queue)
        if node not in distances:
            distances[node] = distance
            for other, length in edges[node]:
                heapq.heappush(queue, (distance + length, other))
    return distances


def work():
    random = numbers(1)
    tree = grow(random, 24)
    values = [tree.evaluate({"x": x, "y": x * x, "z": 7}) for x in range(120)]
    edges = {node: [(next(random) % 4000, next(random) % 50) for _ in range(4)] for node in range(4000)}
    words = [f"{next(random) % (1 << next(random) % 14):x}ing" for _ in range(12000)]
    lines = textwrap.wrap(" ".join(words), 60)
    counts = collections.Counter(match.group(1).upper() for line in lines for match in re.finditer(r"(\w+?)ing", line))
    ranked = sorted(counts.items(), key=lambda item: (-item[1], item[0]))
    likeness = difflib.SequenceMatcher(None, words[:1200], words[100:1500:2]).ratio()
    tokens = [token.string for token in tokenize.generate_tokens(iter(lines[:200]).__next__)]
    return repr((values, sum(shortest_paths(edges).values()), ranked[:50], likeness, tokens))
