"""The event loop, its clock and its threads, the same on trio and asyncio."""
