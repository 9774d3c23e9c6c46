"""Differentiation of graphs. Each primitive has a forward rule, and reverse mode transposes what those make."""
