"""The pure heart of Remit: data, and functions over it that do no I/O."""
