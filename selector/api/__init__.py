"""The server: HTTP, gRPC and the dashboard."""
