"""What every layer uses: the checked cursor, the column table, errors and limits."""
