"""Invented logs."""
