"""A reader for each mesh format. `common.geometry.meshes.read_model` chooses among them."""
