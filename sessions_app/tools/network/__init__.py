"""Reaching other hosts: which ones, by what way, and with which credential."""
