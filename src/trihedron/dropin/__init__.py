"""Functions with other libraries' names, signatures and conventions."""
