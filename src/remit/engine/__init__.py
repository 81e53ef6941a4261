"""The one loop, and all that it does with ports. Nothing here is public."""
