"""Where a run trains: its devices, its ranks and their memory."""
