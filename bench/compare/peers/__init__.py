"""The contenders written in Python. Each runs as a process, in the venv that has its packages."""
