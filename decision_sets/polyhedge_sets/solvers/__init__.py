"""OR-Tools, made safe for float costs."""
