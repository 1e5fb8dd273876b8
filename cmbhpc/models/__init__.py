"""Surrogates and networks. Nothing here reads a file or talks to another rank."""
