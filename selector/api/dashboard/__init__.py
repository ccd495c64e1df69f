"""The dashboard: static pages that call the same API as any other client."""
