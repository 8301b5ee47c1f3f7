"""Runs a plan within a budget. It knows no framework and no media."""
