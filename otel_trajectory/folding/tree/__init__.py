"""The first half of the fold: records become a tree of agents and attempts."""
