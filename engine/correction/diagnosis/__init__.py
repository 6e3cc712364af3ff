"""Working out which kind of failure an exception stands for, without importing the library that raised it."""
