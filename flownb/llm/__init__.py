"""`ctx.llm`: the tool loop, extraction and repair, files and embeddings."""
