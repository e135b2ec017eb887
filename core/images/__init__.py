"""Container images: their names, and reaching their registries."""
