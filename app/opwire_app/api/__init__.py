"""The HTTP layer: routers, schemas, dependencies, bodies, responses, errors and the middleware."""
