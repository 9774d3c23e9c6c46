"""The lazy array, and the trace that turns work on it into graphs, launches and a program for replay."""
