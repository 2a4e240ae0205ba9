"""Triton source, a file for each kernel family. These files are read as text, and compiled after `device_math`."""
