"""Pure functions from graph to graph: differentiate, simplify, fuse, and plan memory."""
