"""Tasks that an operator does with the stylus, and a model of that operator."""
