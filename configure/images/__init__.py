"""Container images: their names, who needs which, and moving them between nodes and registries."""
