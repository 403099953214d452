"""Compiles, holds device copies of parameters, and launches. The only package that imports CuPy."""
