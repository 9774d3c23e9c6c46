"""The vocabulary that every layer shares: sizes, the graph, and the plan made from it."""
