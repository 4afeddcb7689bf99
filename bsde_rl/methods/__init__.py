"""Methods of solving an equation, one to a folder."""
