"""From a map to a control whose flow is close to it, with the error measured."""
