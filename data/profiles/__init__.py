"""What cbr knows about ticket systems. It is all data, in the TOML files of this package."""
