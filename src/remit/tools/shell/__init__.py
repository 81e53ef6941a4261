"""Commands that run confined to one directory."""
