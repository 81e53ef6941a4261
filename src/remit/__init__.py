"""Embed an LLM agent that takes real actions."""
