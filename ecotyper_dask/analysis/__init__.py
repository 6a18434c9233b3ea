"""Statistics on labelled samples, markers and spots."""
