"""Forecasts of tissue motion."""
