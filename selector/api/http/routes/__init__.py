"""Every route but the two selects. A handler's `given` is its JSON body; `replies` its answer's."""
