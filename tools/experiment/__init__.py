"""Both papers' experiments, written once against the client, for either clock."""
