"""Readers of the files that coding agents and evaluation harnesses keep, one module for each."""
