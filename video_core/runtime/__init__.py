"""What every layer needs: the host, errors, limits, files, hashes, precision and memory."""
