"""Which files are requests, and what they say. Pure: names and bytes in, values out."""
