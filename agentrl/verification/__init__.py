"""`agentrl verify`: every algorithm against answers that are known."""
