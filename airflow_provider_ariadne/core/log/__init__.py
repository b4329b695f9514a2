"""An index's stored metadata: its definition, file table and manifests, and the commit protocol."""
