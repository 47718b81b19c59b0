"""Each paper's tables and figures."""
