"""Finding where a known outline lies, from a touch grid."""
