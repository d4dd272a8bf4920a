"""Typed engine and job settings, and how they are read from YAML."""
