"""From a graph to launches: the rewrites for a card, the ways to run each region, and the choice among them."""
