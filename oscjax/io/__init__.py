"""Files: tables are read, results are saved and loaded, and nothing is left half written."""
