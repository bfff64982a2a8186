"""Tables, manifests and image folders as users keep them, and example data."""
