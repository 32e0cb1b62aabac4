"""Decision trees that are grown from joint histograms. See docs/trees.md.

The tree so far is part of the result, so each party knows which of its rows reach each node, and
adds up its own histograms in the clear. Only those sums are added over the parties (Lindell and
Pinkas, Privacy preserving data mining, 2000).
"""
