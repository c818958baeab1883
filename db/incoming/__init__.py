"""The tables in which events wait until they are stored as cases."""
