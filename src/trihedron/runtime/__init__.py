"""The only code that knows a compiler, a driver or an array library."""
