"""adpick: a streaming ad selector."""
