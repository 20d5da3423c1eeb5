"""Putting a model to work: calibration, verification, galleries and export."""
