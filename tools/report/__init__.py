"""HTML reports of recordings: `signals` computes the errors, `reduction` aggregates them, and `page` renders them."""
