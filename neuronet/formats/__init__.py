"""Model files. Nothing here needs a device."""
