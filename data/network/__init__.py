"""Addresses, logins and HTTP requests."""
