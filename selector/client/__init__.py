"""The SDK: chooses in process, and sends events in batches. It loads none of the server's code."""
