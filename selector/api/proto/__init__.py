"""The gRPC schema, and the code that `make proto` generates from it."""
