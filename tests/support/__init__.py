"""Helpers and servers that the tests share."""
