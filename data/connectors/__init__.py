"""Read tickets and their histories from the APIs of ticket systems."""
