"""The race behind every draw and estimate, and the choice of the route that runs it."""
