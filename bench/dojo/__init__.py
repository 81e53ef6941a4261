"""AgentDojo through Remit, with a proposer that obeys every injection. See docs/provenance.md."""
