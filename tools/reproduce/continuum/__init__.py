"""The distilled neural SDRE paper."""
