"""Fixed C. Most files are templates, which `fluid.codegen.library` fills in."""
