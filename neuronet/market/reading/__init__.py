"""From a file or a DataFrame to checked times and numbers, for `read_bars` and `read_ticks`."""
