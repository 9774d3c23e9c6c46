"""A tiny language of formulas over columns, compiled through `plait.Graph`, with one rewriting pass of its own.

sum(mass * (vx^2 + vy^2) / 2 where mass > 1)
"""

import re
import timeit

import numpy as np

import plait

# For each operator: how tightly it binds, and its op.
OPERATORS = {
    "where": (1, "compress"),
    "and": (2, "logical_and"),
    "<": (3, "less"),
    ">": (3, "greater"),
    "+": (4, "add"),
    "-": (4, "subtract"),
    "*": (5, "multiply"),
    "/": (5, "divide"),
    "^": (6, "power"),
}
TOTALS = {"sum": "add", "max": "maximum", "min": "minimum"}
FUNCTIONS = {"abs", "sqrt", "exp", "log", "sin", "cos"}
TOKEN = re.compile(r"\d+\.?\d*|\w+|\S")


class Parser:
    """Adds instructions as it reads. Each name is a column of floats, and all columns are equally long."""

    def __init__(self, text):
        self.tokens = ["the end", *reversed(TOKEN.findall(text))]
        self.graph, self.columns = plait.Graph(), {}

    def take(self, expected=None):
        if expected not in (None, self.tokens[-1]):
            raise SyntaxError(f"expected {expected}, not {self.tokens[-1]}")
        return self.tokens.pop()

    def expression(self, floor=0):
        left = self.operand()
        while self.tokens[-1] in OPERATORS and OPERATORS[self.tokens[-1]][0] > floor:
            strength, op = OPERATORS[self.take()]
            right = self.expression(strength - (op == "power"))  # a^b^c is a^(b^c)
            left = self.graph.add(op, left, right) if op == "compress" else self.graph.add_common(op, left, right)
        return left

    def parenthesized(self):
        self.take("(")
        inside = self.expression()
        self.take(")")
        return inside

    def operand(self):
        if self.tokens[-1] == "(":
            return self.parenthesized()
        token = self.take()
        if token == "-":
            return self.graph.add_common("negative", self.expression(OPERATORS["*"][0]))
        if token[0].isdecimal():
            return self.graph.literal(float(token))
        if token in TOTALS:
            return self.graph.add("reduce", self.parenthesized(), combiner=TOTALS[token])
        if token in FUNCTIONS:
            return self.graph.add_common(token, self.parenthesized())
        if not token.isidentifier() or token in OPERATORS:
            raise SyntaxError(f"expected a value, not {token}")
        if token not in self.columns:
            self.columns[token] = self.graph.parameter(token, ("n",), "float64")
        return self.columns[token]


def parse(text):
    parser = Parser(text)
    parser.graph.returns(parser.expression())
    parser.take("the end")
    return parser.graph


def expand_powers(graph):
    """Turns whole powers into products, by repeated squaring. That rounds differently, so plait never does it."""
    for power in graph:
        if power.op == "power" and (exponent := constant(power.inputs[1])) in range(1, 65):
            product = base = power.inputs[0]
            for bit in f"{int(exponent):b}"[1:]:
                product = graph.insert(power, "square", product)
                if bit == "1":
                    product = graph.insert(power, "multiply", product, base)
            graph.replace(power, product)
    graph.prune()


def constant(instruction):
    while instruction.op == "broadcast":
        instruction = instruction.inputs[0]
    return instruction.attributes["value"].item() if instruction.op == "literal" else None


def main():
    def in_numpy(r):
        near = r[r < 2.5]
        return np.sum(4 * ((1 / near) ** 12 - (1 / near) ** 6))

    graph = parse("sum(4 * ((1/r)^12 - (1/r)^6) where r < 2.5)")  # the Lennard-Jones energy
    as_parsed = graph.compile()
    expand_powers(graph)
    print(graph)

    r = np.random.default_rng(0).uniform(1, 3, 1_000_000)
    for name, function in (("NumPy", in_numpy), ("as parsed", as_parsed), ("rewritten", graph.compile())):
        np.testing.assert_allclose(function(r=r), in_numpy(r), rtol=1e-12)
        seconds = min(timeit.repeat(lambda function=function: function(r=r), number=1, repeat=5))
        print(f"{name:>9}: {seconds * 1e3:6.2f} ms")


if __name__ == "__main__":
    main()
