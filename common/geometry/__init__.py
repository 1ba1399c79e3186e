"""Users' meshes and URDFs."""
