"""What keeps a monitor going for years: its clock, its backups and its retention."""
