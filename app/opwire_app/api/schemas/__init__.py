"""The pydantic models of every request and reply. They validate the requests, and the OpenAPI document is theirs."""
