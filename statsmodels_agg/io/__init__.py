"""Files and other tables, read a frame at a time, and the archive that summaries and fits are saved in."""
