"""Programs that run agents for people and for other programs."""
