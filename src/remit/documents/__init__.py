"""Agents, rulebooks, workflows and deployments as data. Loading runs no code."""
