"""Reading tables and logs from files."""
