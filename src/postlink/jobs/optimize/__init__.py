"""From a plain build to a faster or smaller program: the user's own build, with flags added."""
