"""The data that the dashboard's screens show."""
