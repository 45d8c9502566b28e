"""Photos, video files and cameras, as frames."""
