"""Agents, rulebooks, workflows and deployments as data. Loading runs no code."""

from remit.documents.rulebooks import dump_rulebook, load_rulebook

__all__ = ["dump_rulebook", "load_rulebook"]
