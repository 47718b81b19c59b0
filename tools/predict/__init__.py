"""Offline forecasting and scoring of a track."""
