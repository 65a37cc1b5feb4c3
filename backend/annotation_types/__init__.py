"""One package for each annotation type, the interfaces that they implement, and their composition for a project."""
