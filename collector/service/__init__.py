"""The collector's two processes: the writer, and the threads around the live reader."""
