"""One reader a format. Each streams its records, and its errors never quote a cell."""
