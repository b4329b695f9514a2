"""The kinds of column index. Each varies where its keys come from (`sources`) or how they are stored (`encodings`)."""
