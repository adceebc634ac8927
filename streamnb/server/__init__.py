"""HTTP: who may ask, the routes, the API and its specification, and the live page."""
