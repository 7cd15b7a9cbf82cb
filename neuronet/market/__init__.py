"""Bars, their features and the forecast task. Needs no device."""
