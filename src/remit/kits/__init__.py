"""Ready-made rulebooks with their tools."""
