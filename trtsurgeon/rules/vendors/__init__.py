"""How to read the nodes of other projects' plugins, one file for each project."""
